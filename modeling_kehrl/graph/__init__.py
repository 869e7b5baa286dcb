"""Knowledge graphs: the file readers, the memory-mapped store and the linker. Nothing here imports torch."""

from .knowledge_graph import KnowledgeGraph
from .linker import Mention, SkippedMatch

__all__ = ["KnowledgeGraph", "Mention", "SkippedMatch"]
