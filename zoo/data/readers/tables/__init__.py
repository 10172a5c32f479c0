"""Reads tables. Each format becomes a `Sheet` of unparsed columns, and then a `Dataset`."""

from zoo.data.readers.tables.assembly import from_frame, from_rows

__all__ = ["from_frame", "from_rows"]
