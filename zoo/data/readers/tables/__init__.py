"""Table readers. Rows become a `Sheet` of named columns, and then typed inputs and targets."""

from zoo.data.readers.tables.readers import from_frame

__all__ = ["from_frame"]
