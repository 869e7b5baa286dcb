"""A trained linker bound to a graph, and its files."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from transformers.utils import cached_file, logging

from ...graph import KnowledgeGraph, Mention
from ...graph.store import STORE_NAME, Store
from ...utils.devices import get_default_device
from ...utils.errors import InputError
from ...utils.run_layout import GRAPH_DIRECTORY, INDEX_FILE, LINKER_FILE, LINKER_WEIGHTS_FILE, MENTIONS_FILE
from ..loading import translate_loading_errors
from .candidates import AliasCounts
from .detection import ApproximateMatcher, build_detection_inputs, decode_spans, select_disjoint_spans
from .document import Document, Span
from .encoder import LinkingEncoder
from .examples import ExampleBuilder, RankingExample, collate_examples
from .heads import DetectionInputs, LinkerHeads, RankingInputs
from .index import NameSearch

TrainingMention = tuple[str, str, int]  # folded text, entity ID and count

FORMAT_VERSION = 1
_RANKING_BATCH_SIZE = 256  # mentions

logger = logging.get_logger(__name__)


def _find_file(name: str, file: str) -> Path | None:
    """Finds a file of the model `name`. A run keeps the files that reveal its graph in `GRAPH_DIRECTORY`."""
    if (path := Path(name, GRAPH_DIRECTORY, file)).is_file():
        return path
    with translate_loading_errors(name):
        resolved = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(resolved) if resolved else None


def _resolve_mentions(graph: KnowledgeGraph, mentions: Sequence[TrainingMention]) -> AliasCounts:
    """Omits the mentions of entities that `graph` lacks."""
    resolved = ((text, graph.find_entity(entity_id), count) for text, entity_id, count in mentions)
    return {(text, entity): count for text, entity, count in resolved if entity is not None}


class LinkingModel:
    """Detects and resolves mentions.

    Args:
        encoder: Embeds names and words.
        heads: The reranker and the detector.
        graph: The graph to link to. It need not be the one that `heads` were trained on.
        mentions: The training mentions.
        index: The saved index of the training graph's names.
    """

    def __init__(
        self,
        encoder: LinkingEncoder,
        heads: LinkerHeads,
        graph: KnowledgeGraph,
        mentions: Sequence[TrainingMention],
        index: Store | None = None,
    ) -> None:
        self.encoder, self.heads, self.graph, self._mentions, self._index = encoder, heads, graph, mentions, index
        self.alias_counts = alias_counts = _resolve_mentions(graph, mentions)
        self.search = NameSearch(encoder, graph, index)
        self.builder = ExampleBuilder(graph, self.search, alias_counts, encoder.width)
        self._approximate_matcher = ApproximateMatcher(graph, self.search)

    @classmethod
    def load(cls, name: str, graph: KnowledgeGraph | None = None, device: Any = None) -> Self:
        """Loads a directory or a Hub repository. `graph` defaults to the one that is stored with it."""
        find_file = partial(_find_file, name)
        if not (settings_file := find_file(LINKER_FILE)) or not (weights_file := find_file(LINKER_WEIGHTS_FILE)):
            raise InputError(f"model {name} is not a linker: train one with `kehrl finetune --task linking`")
        with translate_loading_errors(name):
            settings, weights = json.loads(settings_file.read_bytes()), load_file(weights_file)
            mentions = json.loads(file.read_bytes()) if (file := find_file(MENTIONS_FILE)) else []
        if settings["format"] > FORMAT_VERSION:
            raise InputError(f"{settings_file} has format {settings['format']}: upgrade modeling_kehrl to open it")
        if graph is None:
            if not (graph_file := find_file(STORE_NAME)):
                raise InputError(f"model {name} is stored without its graph: pass one")
            graph = KnowledgeGraph.load(graph_file)
        if settings["is_supervised"] and not mentions:
            logger.warning(f"Model {name} lacks {MENTIONS_FILE}, so it is less accurate. Push it with --with_graph.")
        encoder = LinkingEncoder(name, device or get_default_device())
        heads = LinkerHeads(encoder.width, settings["is_supervised"])
        heads.load_state_dict(weights)
        index = Store(index_file) if (index_file := find_file(INDEX_FILE)) else None
        return cls(encoder, heads.eval().to(encoder.model.device), graph, mentions, index)

    def with_graph(self, graph: KnowledgeGraph) -> Self:
        return type(self)(self.encoder, self.heads, graph, self._mentions, self._index)

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.encoder.fingerprint, self._mentions]).encode())
        for weight in self.heads.state_dict().values():
            digest.update(weight.cpu().contiguous().numpy())
        return digest.hexdigest()[:32]

    def save(self, directory: Path) -> None:
        with translate_loading_errors(str(directory)):  # silences the progress bar
            self.encoder.save(directory)
        save_file(
            {name: value.cpu() for name, value in self.heads.state_dict().items()}, directory / LINKER_WEIGHTS_FILE
        )
        settings = {"format": FORMAT_VERSION, "is_supervised": self.heads.detector is not None}
        (directory / LINKER_FILE).write_text(json.dumps(settings | {"graph": self.graph.record}, indent=2), "utf-8")
        self.graph.save(graph_directory := directory / GRAPH_DIRECTORY)
        self.search.parts[0].store.write_copy(graph_directory / INDEX_FILE)
        (graph_directory / MENTIONS_FILE).write_text(json.dumps(self._mentions), "utf-8")

    def encode_documents(self, documents: Sequence[Document]) -> None:
        """Sets the `states` of each document."""
        texts, word_spans = [d.text for d in documents], [d.word_spans for d in documents]
        for document, states in zip(documents, self.encoder.encode_words(texts, word_spans), strict=True):
            document.states = states

    @torch.no_grad()
    def detect_spans(self, document: Document) -> list[Span]:
        """Returns disjoint spans in text order. A name that was added after training is always one of the spans."""
        matches, detector = [match[:2] for match in document.matches], self.heads.detector
        if detector is None:
            return select_disjoint_spans(self._approximate_matcher.find_spans(document) + matches, len(document.text))
        if not document.words:
            return []
        inputs = build_detection_inputs(document, self.search.spelling)
        logits = detector(DetectionInputs(*(tensor.to(self.encoder.model.device) for tensor in inputs)))
        added = [span for span in matches if self._is_added_name(document.text[slice(*span)])]
        return select_disjoint_spans(added + decode_spans(document, logits), len(document.text))

    def _is_added_name(self, text: str) -> bool:
        return self.search.has_new_names and any(map(self.search.is_new_name, self.graph.find_variant_names(text)))

    @torch.no_grad()
    def compute_probabilities(self, examples: Sequence[RankingExample]) -> list[list[float]]:
        """Returns, for each example, the probability of "not in the graph" and then of each candidate."""
        inputs = collate_examples(examples, self.encoder.width)
        inputs = RankingInputs(*(tensor.to(self.encoder.model.device) for tensor in inputs))
        return self.heads.reranker(inputs).softmax(1).tolist()

    def resolve_spans(self, spans: Sequence[tuple[Document, Span]]) -> list[Mention]:
        """Returns a mention for each span, with the best entity or none, and the probability of that choice."""
        mentions = []
        for start in range(0, len(spans), _RANKING_BATCH_SIZE):
            examples = self.builder.build_examples(batch := spans[start : start + _RANKING_BATCH_SIZE])
            for (_, span), example, row in zip(batch, examples, self.compute_probabilities(examples), strict=True):
                # A mention is in the graph if its candidates together outweigh "not in the graph".
                best = 0 if row[0] > 0.5 else 1 + row[1:].index(max(row[1:]))
                mentions.append(Mention(*span, (example.entities[best - 1],) if best else (), row[best]))
        return mentions
