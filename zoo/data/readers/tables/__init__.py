"""Tables: a file's rows, then a sheet of named columns, then typed inputs and targets."""

from zoo.data.readers.tables.readers import (
    from_frame,
    from_rows,
    read_arff,
    read_delimited,
    read_parquet,
    read_workbook,
)

__all__ = [
    "from_frame",
    "from_rows",
    "read_arff",
    "read_delimited",
    "read_parquet",
    "read_workbook",
]
