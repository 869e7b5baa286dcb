"""Reduces the overhead of Python's cyclic garbage collector."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


def reduce_gc_frequency() -> None:
    """For the command's process only. Collections would traverse the million objects of Torch and Transformers."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def disable_gc() -> Iterator[None]:
    """Suspends collection during work that allocates millions of tuples and no reference cycles."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
