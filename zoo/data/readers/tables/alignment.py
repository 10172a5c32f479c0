"""Finds a model's columns in new data: by name if there is a header, or else by position."""

from dataclasses import replace

from zoo.data.matching import abbreviate, name_key
from zoo.data.readers.request import Request
from zoo.data.readers.tables.sheet import Sheet, TextColumn
from zoo.data.schema import Schema
from zoo.errors import InputError, unknown


def drop_empty_columns(sheet: Sheet) -> Sheet:
    """Drops the empty, nameless columns created by leading or trailing delimiters."""
    empty = [isinstance(column, TextColumn) and column.is_empty() for column in sheet.columns]
    if sheet.header:
        kept = [index for index, name in enumerate(sheet.names) if name or not empty[index]]
    else:  # columns are identified by position, so only trailing ones can be dropped
        kept = [index for index in range(len(empty)) if not all(empty[index:])]
    return sheet.select(kept)


def align(sheet: Sheet, schema: Schema, request: Request) -> Sheet:
    """Renames the sheet's columns to the model's names for them."""
    needed = [field.name for field in schema.fields] if schema.is_table else [schema.input or ""]
    named = [index for index, name in enumerate(sheet.names) if name]
    # pandas' default 0, 1, … are not names, unless the training data used them too.
    numbered = [sheet.names[index] for index in named] == list(map(str, range(len(named))))
    by_name = sheet.header and (not numbered or "0" in schema.columns)
    available = set(map(name_key, sheet.names)) if by_name else set()
    absent = [name for name in (*needed, *request.target) if name_key(name) not in available]
    if not absent:
        wanted = [*needed, *request.target]
        renamed = dict(zip(sheet.find(wanted), wanted, strict=True))
        return replace(sheet, names=[renamed.get(name, name) for name in sheet.names])
    if by_name and schema.header:
        more = f" (and {len(absent) - 1} more)" if len(absent) > 1 else ""
        raise InputError(
            f"{sheet.source} lacks the model's column {absent[0]!r}{more}. If it has no header, "
            f"pass --no-header. {unknown('column', absent[0], sheet.names)}"
        )

    sheet = sheet.select(named)
    everything = list(schema.columns)
    orders, targets = [everything], {field.name for field in schema.targets}
    if not request.target:
        orders += [[name for name in everything if name not in targets], needed]
    counts = (len(sheet.names), len(drop_empty_columns(sheet).names))
    matching = [order for count in counts for order in orders if len(order) == count]
    if not matching:
        sizes = " or ".join(str(size) for size in sorted({len(order) for order in orders}))
        shown = abbreviate(orders[-1], 12)
        raise InputError(
            f"{sheet.source} has {counts[0]} features per row, but the model takes {sizes}, in the "
            f"order of training ({shown})."
        )
    if len({tuple(map(order.index, needed)) for order in matching}) > 1:
        raise InputError(
            f"Every row of {sheet.source} ends in an empty cell, so its columns could be with or "
            "without the target. Include the target column, or remove the last delimiter."
        )
    return replace(sheet, names=matching[0], columns=sheet.columns[: len(matching[0])])
