"""`KehrlProcessor`: the public interface for encoding text, preparing datasets, saving and loading."""

import json
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, IterableDataset
from transformers import AutoTokenizer, BatchEncoding
from transformers.utils import cached_file, logging

from ..graph import KnowledgeGraph
from ..graph.store import STORE_NAME
from ..model.configuration_kehrl import KehrlConfig
from ..utils.errors import InputError
from ..utils.files import check_unicode
from ..utils.hub_client import upload_saved_files
from ..utils.run_layout import COUNTS_FILE, GRAPH_DIRECTORY, SETTINGS_FILE
from . import preparation
from .knowledge import build_knowledge_tensors
from .link_records import annotate_corpus
from .links import check_links
from .retrieval import EntityCounts, KnowledgeRetriever
from .rows.builder import CorpusStatistics, Coverage
from .rows.row import FEATURES
from .tokens import convert_to_token_spans

FORMAT_VERSION = 1

logger = logging.get_logger(__name__)


class KnowledgeTensors(dict[str, Any]):
    """Moves with `BatchEncoding.to`. It is a real `dict`, because `nn.DataParallel` splits no other mapping."""

    def to(self, *args: Any, **kwargs: Any) -> "KnowledgeTensors":
        return KnowledgeTensors(BatchEncoding(self).to(*args, **kwargs))


class KehrlProcessor(KnowledgeRetriever):
    """Converts text to model inputs. Call it for open-book inputs, or `prepare` a dataset for training.

    Args:
        tokenizer: A fast tokenizer with a mask token and a padding token.
        graph: The knowledge graph, or None if the recipe links no mentions.
        config: The model's config.

    Attributes:
        graph (KnowledgeGraph | None): The graph. Assigning another one affects the next call, without retraining.
        linker (EntityLinker | None): If set, it links the texts that bring no links. It is not saved.
        coverage (Coverage): Statistics of the training corpus, set by `prepare`.
        fact_triples (np.ndarray): Indices of the triples that have fact rows.
        practice_triples (np.ndarray): Indices of the triples that have practice rows.
        dropped_mentions (int): The number of mentions that calls have lost to truncation.
    """

    model_input_names = ("input_ids", "attention_mask", "knowledge")

    def __init__(self, tokenizer: Any, graph: KnowledgeGraph | None, config: KehrlConfig) -> None:
        if not isinstance(config, KehrlConfig):
            raise InputError(f"the config is a {type(config).__name__}: load the model with KehrlForMaskedLM")
        if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.mask_token is None or tokenizer.pad_token is None:
            raise InputError(f"{type(tokenizer).__name__} is not a fast tokenizer with a mask and a padding token")
        # AutoTokenizer returns only special tokens for a directory without tokenizer files.
        if len(tokenizer) - len(tokenizer.all_special_ids) < 2:
            raise InputError(f"the tokenizer has no vocabulary: are its files missing from {tokenizer.name_or_path}?")
        if len(tokenizer) > (vocab_size := config.text_config.vocab_size):
            raise InputError(f"the tokenizer has {len(tokenizer)} tokens, and the model embeds only {vocab_size}")
        super().__init__(tokenizer, graph, config)
        self.coverage = Coverage()
        self.fact_triples = self.practice_triples = np.zeros(0, np.int64)
        self._training_fingerprint: str | None = None  # of the corpus that this instance prepared for training

    def __call__(
        self,
        text: Any,
        entities: Any = None,
        open_book: bool = True,
        return_tensors: str | None = None,
        text_pair: Any = None,
        entity_spans: Any = None,
        **options: Any,
    ) -> Any:
        """Tokenizes and pads texts, and looks up their candidate triples.

        Args:
            text: A text or a list of texts; lists of words with `is_split_into_words=True`.
            entities: Links (`id`, `start`, `end`) for the text, or for each text, to use instead of the linker.
            open_book: Whether to add `knowledge`.
            return_tensors: The tensor type, such as `"pt"`.
            text_pair: A second text for each text.
            entity_spans: For an entity head, each text's one or two `(start, end)` character spans.
            **options: Tokenizer options, such as `truncation`, `max_length` and `pad_to_multiple_of`.

        Returns:
            A `BatchEncoding` with `input_ids` and `attention_mask`, each `(batch, length)`, and if requested
                `knowledge` and `entity_spans` `(batch, spans, 2)`.
        """
        if not len(text):
            raise InputError("there is no text")
        word_lists = None
        if options.pop("is_split_into_words", False):
            word_lists = [text] if isinstance(text[0], str) else text
            text = " ".join(text) if isinstance(text[0], str) else [" ".join(words) for words in text]
        if isinstance(text, str):
            arguments = text, entities, text_pair, entity_spans
            text, entities, text_pair, entity_spans = (None if value is None else [value] for value in arguments)
        texts, pairs = list(text), None if text_pair is None else list(text_pair)
        check_unicode("".join(map(str, texts + (pairs or []))), "the text")
        limit = min(self.tokenizer.model_max_length, self.config.text_config.max_position_embeddings)
        if options.get("truncation"):
            options.setdefault("max_length", min(limit, self.config.max_positions))
        batch = self.tokenizer(texts, pairs, return_tensors=return_tensors, **{"padding": True, **options})
        if (longest := max(map(len, batch.encodings))) > limit:
            raise InputError(f"a text has {longest} tokens and the model reads {limit}: split it, or set truncation")
        uses_graph = open_book and self.linked_graph is not None
        sources = batch.get("overflow_to_sample_mapping", range(len(texts)))
        entries, spans = [], []
        for index, encoding in zip(map(int, sources), batch.encodings, strict=True):
            char_spans, location = entity_spans[index] if entity_spans else (), f"text {index + 1}"
            spans.append(convert_to_token_spans(encoding, char_spans, location))
            if uses_graph:
                links = check_links(texts[index], entities[index] if entities else None, location)
                words, second_text = word_lists and word_lists[index], pairs and pairs[index]
                entries.append(self._retrieve_candidates(encoding, texts[index], second_text, links, char_spans, words))
        if entity_spans:
            batch.update(BatchEncoding({"entity_spans": spans}, tensor_type=return_tensors))
        if uses_graph:
            is_mask = np.array([encoding.ids for encoding in batch.encodings]) == self.tokenizer.mask_token_id
            knowledge = build_knowledge_tensors(self.candidate_finder, entries, self.get_entity_count, is_mask)
            batch["knowledge"] = KnowledgeTensors(BatchEncoding(knowledge, tensor_type=return_tensors))
        return batch

    def prepare(
        self, dataset: Dataset | IterableDataset, training: bool | None = None, num_proc: int | None = None
    ) -> Any:
        """Links, tokenizes and splits a dataset into rows for `KnowledgeMaskingCollator`.

        The result is cached next to a file-backed dataset. A stream is prepared lazily.

        Args:
            dataset: A dataset or stream with a `text` column and an optional `entities` column.
            training: Whether to count entities and add the recipe's other rows. By default, the first corpus that
                this instance prepares is its training corpus, and any other is an evaluation set.
            num_proc: The number of processes. By default, a large dataset uses every core.

        Returns:
            A dataset or stream with the columns `input_ids` and `knowledge`.
        """
        if isinstance(dataset, IterableDataset):
            if self.get_linker():
                raise InputError("a stream cannot use `linker`: annotate the corpus with `kehrl link` first")
            sample = preparation.sample_stream(dataset.take(1) if training is False else dataset)
            training = self._infer_training(sample) if training is None else training
            self.prepare(sample if training else sample.take(min(1, len(sample))), training, num_proc)
            return preparation.prepare_stream(self, dataset, sample.column_names, training)
        if not isinstance(dataset, Dataset):
            raise InputError(f"prepare takes one Dataset, such as the train split, not {type(dataset).__name__}")
        if len(dataset) and "text" not in dataset.column_names:
            raise InputError(f"the corpus has no `text` column, only {', '.join(dataset.column_names)}")
        if len(dataset) and (linker := self.get_linker()):
            dataset = annotate_corpus(dataset, linker)
        rows = preparation.prepare_text_rows(self, dataset, num_proc) if len(dataset) else dataset
        if not len(rows):
            raise InputError("the corpus is empty")
        if self._infer_training(dataset) if training is None else training:
            rows = self._prepare_training_rows(rows, num_proc)
            self._training_fingerprint = dataset._fingerprint
        return rows

    def prepare_graph(self, num_proc: int | None = None) -> Dataset:
        """Builds training rows from the graph alone, for a run without a corpus.

        Args:
            num_proc: The number of processes. By default, a large graph uses every core.

        Returns:
            A dataset of fact and practice rows, with the columns of `prepare`.
        """
        rows = Dataset.from_dict({name: [] for name in FEATURES}, FEATURES)
        if self.linked_graph is None or not len(rows := self._prepare_training_rows(rows, num_proc)):
            raise InputError(f"the {self.config.recipe} recipe builds no rows from this graph: a corpus is required")
        self._training_fingerprint = rows._fingerprint
        return rows

    def _infer_training(self, dataset: Dataset) -> bool:
        if self._training_fingerprint in (None, dataset._fingerprint):
            return True
        logger.warning(
            "This processor already has a training corpus, so `prepare` treats this one as an evaluation set: it "
            "counts no entities and adds no fact rows. Pass training=True to train on it, or training=False."
        )
        return False

    def _prepare_training_rows(self, rows: Dataset, num_proc: int | None) -> Dataset:
        """Records the statistics of the text `rows`, and appends the recipe's other rows."""
        graph = self.linked_graph
        coverage, counts = preparation.compute_coverage(rows, 0 if graph is None else graph.num_entities)
        preparation.check_coverage(coverage, self.config.next_sentence, graph is not None and len(rows) > 0)
        self.coverage, statistics = coverage, CorpusStatistics(coverage)
        if graph is not None:
            self.fit_counts(counts)
            rows = preparation.add_training_rows(self, rows, counts, statistics, num_proc)
            self.fact_triples = statistics.triples.get("fact_rows", np.zeros(0, np.int64))
            self.practice_triples = statistics.triples.get("practice_rows", np.zeros(0, np.int64))
        return rows

    def save_pretrained(self, save_directory: str | PathLike[str]) -> None:
        """Saves the tokenizer, the settings, the entity counts and the graph's fingerprint, but not the graph.

        Args:
            save_directory: The output directory.
        """
        directory = Path(save_directory)
        self.tokenizer.save_pretrained(directory)
        self.counts.save(directory / COUNTS_FILE)
        settings = {"format": FORMAT_VERSION, "keyword_floor": self.keyword_floor, "config": self.config.to_diff_dict()}
        (directory / SETTINGS_FILE).write_text(json.dumps(settings, indent=2), encoding="utf-8")

    def push_to_hub(
        self, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> str:
        """Uploads the files of `save_pretrained`.

        Args:
            repo_id: The Hub repository, as `owner/name`.
            private: Whether a new repository is private.
            token: The Hub access token.
            revision: The branch to commit to.

        Returns:
            The URL of the commit.
        """
        return upload_saved_files(self.save_pretrained, repo_id, "Upload processor", private, token, revision)

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | PathLike[str],
        graph: KnowledgeGraph | None = None,
        config: KehrlConfig | None = None,
        **hub_options: Any,
    ) -> "KehrlProcessor":
        """Loads a saved processor, or creates one for a plain checkpoint.

        Args:
            name_or_path: A directory or a Hub repository ID.
            graph: The graph. By default, the graph stored in the run directory or repository.
            config: A model's config, to use instead of the saved settings.
            **hub_options: Options such as `revision`, `token` and `subfolder`, applied to every file.

        Returns:
            The processor.
        """
        tokenizer = AutoTokenizer.from_pretrained(name_or_path, **hub_options)
        find_file = partial(cached_file, name_or_path, _raise_exceptions_for_missing_entries=False, **hub_options)
        if (file := find_file(SETTINGS_FILE)) is None:  # a plain checkpoint
            return cls(tokenizer, graph, config or KehrlConfig.from_pretrained(name_or_path, **hub_options))
        saved = json.loads(Path(file).read_text(encoding="utf-8"))
        if saved["format"] > FORMAT_VERSION:
            raise InputError(f"{file} has format {saved['format']}: upgrade modeling_kehrl to open it")
        config = config or KehrlConfig.from_dict(saved["config"])
        if graph is None and config.graph:
            directory = Path(name_or_path, hub_options.get("subfolder") or "")
            candidates = [directory / GRAPH_DIRECTORY, directory.parent / GRAPH_DIRECTORY, find_file(STORE_NAME)]
            stored = (KnowledgeGraph.load(Path(path)) for path in candidates if path and Path(path).exists())
            graph = next((each for each in stored if each.fingerprint == config.graph["fingerprint"]), None)
        processor = cls(tokenizer, graph, config)
        processor.keyword_floor = saved["keyword_floor"]
        processor.counts = EntityCounts.load(cached_file(name_or_path, COUNTS_FILE, **hub_options))
        return processor
