"""The pipelines that read a graph. Importing this module registers them."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import islice
from typing import Any

import wrapt
from transformers import AutoModel, AutoModelForMaskedLM
from transformers.pipelines import PIPELINE_REGISTRY, Pipeline
from transformers.pipelines.feature_extraction import FeatureExtractionPipeline
from transformers.pipelines.fill_mask import FillMaskPipeline
from transformers.utils import cached_file

from ..data.graph_qa.encoding import MAX_FRONTIER
from ..data.processor import KehrlProcessor
from ..graph import KnowledgeGraph
from ..model.configuration_kehrl import KehrlConfig
from ..model.modeling_kehrl import KehrlForGraphQuestionAnswering
from ..utils.errors import InputError
from ..utils.run_layout import SETTINGS_FILE
from .answering import GraphAnswerer
from .explain import Explanation, explain_batch
from .introspection import HUB_OPTIONS_BY_MODEL, contains_kehrl_model
from .linking.pipeline import EntityLinkingPipeline

_BATCH_SIZE = 64
_GRAPH_IN_CALL_MESSAGE = "pass `graph` to `pipeline(...)`, not to a call of the pipeline"


def _load_processor(model: Any, tokenizer: Any, graph: KnowledgeGraph | None) -> KehrlProcessor:
    """Loads the processor saved with `model`, at the same revision, or else a new one. It uses `tokenizer`."""
    processor = KehrlProcessor(tokenizer, graph, model.config)  # also checks that `tokenizer` fits the model
    name, options = model.name_or_path, HUB_OPTIONS_BY_MODEL.get(model, {})
    if name and cached_file(name, SETTINGS_FILE, _raise_exceptions_for_missing_entries=False, **options):
        processor = KehrlProcessor.from_pretrained(name, graph, model.config, **options)
        processor.tokenizer = tokenizer
    return processor


class OpenBookPipeline(Pipeline):
    """`graph` is a `KnowledgeGraph` or its source. The default is the graph stored with the checkpoint."""

    _load_tokenizer, _load_processor, _load_image_processor, _load_feature_extractor = True, False, False, False
    _load_video_processor = False

    def __init__(self, model: Any, *args: Any, graph: Any = None, **kwargs: Any) -> None:
        if not isinstance(model.config, KehrlConfig):
            raise InputError("this pipeline needs a Kehrl model: load a plain one with KehrlForMaskedLM first")
        kwargs.pop("local_files_only", None)  # `pipeline` has applied it to the model, and passes it on
        super().__init__(model, *args, **kwargs)
        graph = graph if graph is None or isinstance(graph, KnowledgeGraph) else KnowledgeGraph.load(graph)
        self.kehrl_processor = _load_processor(model, self.tokenizer, graph)
        if self.kehrl_processor.linked_graph is None:
            raise InputError(f"the {model.config.recipe} recipe reads no graph")

    def __call__(self, inputs: str | Iterable[str], batch_size: int | None = None, **kwargs: Any) -> Any:
        """`Pipeline` pads each tensor independently when it batches, so a batch is passed to it as one item."""
        if "graph" in kwargs:
            raise InputError(_GRAPH_IN_CALL_MESSAGE)
        texts, results = iter([inputs] if isinstance(inputs, str) else inputs), []
        defaults = self._preprocess_params, self._forward_params, self._postprocess_params
        options = [old | new for old, new in zip(defaults, self._sanitize_parameters(**kwargs), strict=True)]
        while batch := list(islice(texts, batch_size or self._batch_size or _BATCH_SIZE)):
            results += self.run_single(batch, *options)
        return results[0] if isinstance(inputs, str) else results


class OpenBookFeatureExtractionPipeline(OpenBookPipeline, FeatureExtractionPipeline):
    """What `pipeline("feature-extraction", graph=...)` returns: each text's `(1, tokens, hidden_size)` states."""

    def preprocess(self, texts: list[str], **tokenizer_options: Any) -> Any:
        return self.kehrl_processor(texts, return_tensors="pt", **tokenizer_options)

    def _forward(self, batch: Any) -> dict[str, Any]:
        output = self.model(**batch)
        features = output.last_hidden_state if output.logits is None else output.logits
        return {"features": features, "attention_mask": batch["attention_mask"]}

    def postprocess(self, outputs: dict[str, Any], return_tensors: bool = False) -> list[Any]:
        rows = zip(outputs["features"], outputs["attention_mask"].bool(), strict=True)
        features = [(row[mask] if row.ndim == 2 else row)[None] for row, mask in rows]
        return features if return_tensors else [row.tolist() for row in features]


def _list_facts(explanation: Explanation) -> Iterable[dict[str, Any]]:
    for mention in explanation.mentions:
        for triple in mention.triples:
            yield {"mention": mention.text} | {key: value for key, value in asdict(triple).items() if key != "kept"}


class OpenBookFillMaskPipeline(OpenBookPipeline):
    """Returns each text's `predictions` (`mask`, `token`, `score`) and the `facts` that were injected."""

    def _sanitize_parameters(
        self, top_k: int | None = None, targets: str | list[str] | None = None
    ) -> tuple[dict[str, Any], ...]:
        options: dict[str, Any] = {} if top_k is None else {"top_k": top_k}
        if targets is not None:
            options["target_ids"] = FillMaskPipeline.get_target_ids(self, targets).tolist()
        return {}, options, {}

    def preprocess(self, texts: list[str]) -> dict[str, Any]:
        return {"texts": texts, "include_rejected": False}

    def _forward(self, inputs: dict[str, Any], **options: Any) -> dict[str, Any]:
        return {"explanations": explain_batch(self.model, self.kehrl_processor, **inputs, **options)}

    def postprocess(self, outputs: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            {"predictions": [*map(asdict, explanation.predictions)], "facts": [*_list_facts(explanation)]}
            for explanation in outputs["explanations"]
        ]


class GraphQuestionAnsweringPipeline(OpenBookPipeline):
    """Returns each question's `answers` (`id`, `name`, `score`, `triples`), as `kehrl ask --json` does."""

    def __init__(self, model: Any, *args: Any, max_answers: int = MAX_FRONTIER, **kwargs: Any) -> None:
        super().__init__(model, *args, **kwargs)
        self.answerer = GraphAnswerer(self.model, self.kehrl_processor, max_answers)

    def _sanitize_parameters(self) -> tuple[dict[str, Any], ...]:
        return {}, {}, {}

    def preprocess(self, texts: list[str]) -> dict[str, Any]:
        return {"texts": texts}

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {"results": list(self.answerer.answer_questions(inputs["texts"], len(inputs["texts"])))}

    def postprocess(self, outputs: dict[str, Any]) -> list[dict[str, Any]]:
        return [result.to_dict() for result in outputs["results"]]


def _initialize_pipeline(initialize: Callable[..., None], pipeline: Any, args: Any, kwargs: Any) -> None:
    """Built-in pipelines discard `graph`, or pass it to the tokenizer. With a Kehrl model it is read or refused."""
    if kwargs.get("graph") is None or not contains_kehrl_model(args[0] if args else kwargs.get("model")):
        return initialize(*args, **kwargs)
    if type(pipeline) is not FeatureExtractionPipeline:
        raise InputError(
            f"{type(pipeline).__name__} cannot read `graph`: use the open-book-fill-mask or feature-extraction "
            "pipeline, or Predictor for a fine-tuned head"
        )
    pipeline.__class__ = OpenBookFeatureExtractionPipeline
    return OpenBookPipeline.__init__(pipeline, *args, **kwargs)


def _call_pipeline(call: Callable[..., Any], pipeline: Any, args: Any, kwargs: Any) -> Any:
    if kwargs.get("graph") is not None and contains_kehrl_model(pipeline.model):
        raise InputError(_GRAPH_IN_CALL_MESSAGE)
    return call(*args, **kwargs)


wrapt.wrap_function_wrapper(Pipeline, "__init__", _initialize_pipeline)
wrapt.wrap_function_wrapper(Pipeline, "__call__", _call_pipeline)
PIPELINE_REGISTRY.register_pipeline("open-book-fill-mask", OpenBookFillMaskPipeline, pt_model=AutoModelForMaskedLM)
PIPELINE_REGISTRY.register_pipeline("entity-linking", EntityLinkingPipeline, pt_model=AutoModel)
PIPELINE_REGISTRY.register_pipeline(
    "graph-question-answering", GraphQuestionAnsweringPipeline, pt_model=KehrlForGraphQuestionAnswering
)
