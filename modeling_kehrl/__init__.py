"""Teach a Transformers encoder a knowledge graph.

`__init__.pyi` lists the public names. Each is imported on first use, so that the command line and the graph tools
start without torch.
"""

from importlib import import_module

import lazy_loader
import wrapt

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

wrapt.register_post_import_hook(f"{__name__}.hub.hooks:patch_models", f"{__name__}.model.base")
wrapt.register_post_import_hook(f"{__name__}.hub.hooks:patch_trainer", "transformers.trainer")
wrapt.register_post_import_hook(f"{__name__}.hub.hooks:patch_pipeline", "transformers.pipelines.base")
wrapt.register_post_import_hook(f"{__name__}.hub.hooks:patch_peft", "peft.peft_model")
# The models are registered with the Auto classes as soon as both packages are imported, in either order.
wrapt.register_post_import_hook(lambda _: import_module(".model.auto", __name__), "transformers")
wrapt.register_post_import_hook(lambda _: import_module(".inference.pipelines", __name__), "transformers.pipelines")
