"""The format of prepared rows, and one builder per row type. `preparation.ROW_BUILDERS` lists the builders."""

from .row import Row, RowType

__all__ = ["Row", "RowType"]
