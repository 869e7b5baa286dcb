"""Importing this module registers the models with the Auto classes."""

import transformers

from . import modeling_kehrl as models
from .configuration_kehrl import KehrlConfig
from .remote import TASKS, WITHOUT_AUTO_CLASS

transformers.AutoConfig.register(KehrlConfig.model_type, KehrlConfig)
transformers.AutoModel.register(
    KehrlConfig, tuple(getattr(models, name) for name in ("KehrlModel", *WITHOUT_AUTO_CLASS))
)
for _task in TASKS:
    getattr(transformers, f"AutoModel{_task}").register(KehrlConfig, getattr(models, f"Kehrl{_task}"))
