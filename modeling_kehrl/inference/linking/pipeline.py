"""The `entity-linking` pipeline, which `inference.pipelines` registers."""

from typing import Any

from transformers.pipelines import Pipeline

from .linker import EntityLinker


class EntityLinkingPipeline(Pipeline):
    """Calls an `EntityLinker`. `graph` is a `KnowledgeGraph` or its source; the default is the model's graph."""

    _load_tokenizer, _load_processor, _load_image_processor, _load_feature_extractor = True, False, False, False
    _load_video_processor = False

    def __init__(self, model: Any, *args: Any, graph: Any = None, **kwargs: Any) -> None:
        kwargs.pop("local_files_only", None)  # `pipeline` has applied it to the model, and passes it on
        super().__init__(model, *args, **kwargs)
        self.linker = EntityLinker(graph, model.name_or_path, self.device)
        self.model = self.linker.model.encoder.model  # frees the copy that `pipeline` loaded

    def __call__(self, inputs: Any, spans: Any = None, batch_size: int | None = None) -> Any:
        """The linker batches by length, so all `inputs` pass through `Pipeline` as one item."""
        return self.run_single((inputs, spans), {}, {}, {})

    def _sanitize_parameters(self) -> tuple[dict[str, Any], ...]:
        return {}, {}, {}

    def preprocess(self, inputs: tuple[Any, Any]) -> dict[str, Any]:
        return {"text": inputs[0], "spans": inputs[1]}

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {"links": self.linker(**inputs)}

    def postprocess(self, outputs: dict[str, Any]) -> Any:
        return outputs["links"]
