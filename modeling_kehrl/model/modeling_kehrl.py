"""Every model, in the one module that a checkpoint's `auto_map` names."""

from .heads import (
    KehrlForEntityClassification,
    KehrlForEntityPairClassification,
    KehrlForGraphQuestionAnswering,
    KehrlForMultipleChoice,
    KehrlForQuestionAnswering,
    KehrlForSequenceClassification,
    KehrlForTokenClassification,
    KehrlModel,
)
from .pretraining import KehrlForMaskedLM, KehrlForPreTraining

__all__ = [
    "KehrlForEntityClassification",
    "KehrlForEntityPairClassification",
    "KehrlForGraphQuestionAnswering",
    "KehrlForMaskedLM",
    "KehrlForMultipleChoice",
    "KehrlForPreTraining",
    "KehrlForQuestionAnswering",
    "KehrlForSequenceClassification",
    "KehrlForTokenClassification",
    "KehrlModel",
]
