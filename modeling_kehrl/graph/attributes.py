"""The types and descriptions of entities, stored as UTF-8 text with offsets. A store may lack these arrays."""

from collections.abc import Sequence

import numpy as np

from .readers.base import DESCRIPTION, TYPE
from .store import Arrays, Store

ATTRIBUTES = (TYPE, DESCRIPTION)


def build_attribute_arrays(attribute: str, values: Sequence[str]) -> Arrays:
    """`values` has one string for each entity, which is empty if the entity has none."""
    encoded = [*map(str.encode, values)]
    offsets = np.fromiter(map(len, [b"", *encoded]), np.int64).cumsum()
    return {f"{attribute}_offsets": offsets, f"{attribute}_text": np.frombuffer(b"".join(encoded), np.uint8)}


def has_attribute(store: Store, attribute: str) -> bool:
    return f"{attribute}_offsets" in store.header["arrays"]


def read_attribute(store: Store, attribute: str, entity: int) -> str:
    """Returns an empty string if the entity has no value, or was added by an edit."""
    offsets = store.get_array(f"{attribute}_offsets")[entity : entity + 2] if has_attribute(store, attribute) else ()
    return store.get_array(f"{attribute}_text")[slice(*offsets)].tobytes().decode() if len(offsets) == 2 else ""
