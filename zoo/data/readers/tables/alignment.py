"""Finding a model's columns in new data: by name where there is a header, else by position."""

from dataclasses import replace

from zoo.data.matching import find_columns, name_key
from zoo.data.readers.request import Request
from zoo.data.readers.tables.sheet import Sheet, Text
from zoo.data.schema import Schema
from zoo.errors import InputError, unknown


def without_margins(sheet: Sheet) -> Sheet:
    """Drops the empty, nameless columns that a delimiter at the start or end of a line makes."""
    empty = [isinstance(column, Text) and column.is_empty() for column in sheet.columns]
    if sheet.header:
        kept = [index for index, name in enumerate(sheet.names) if name or not empty[index]]
    else:  # positions are all that the columns have, so only those at the end can go
        kept = [index for index in range(len(empty)) if not all(empty[index:])]
    return _only(sheet, kept)


def align(sheet: Sheet, schema: Schema, request: Request) -> Sheet:
    """The sheet under the model's names for its columns."""
    needed = [field.name for field in schema.fields] if schema.is_table else [schema.input or ""]
    named = [index for index, name in enumerate(sheet.names) if name]
    # pandas' own 0, 1, … name nothing, unless the model knows its columns by them too.
    numbered = [sheet.names[index] for index in named] == list(map(str, range(len(named))))
    by_name = sheet.header and (not numbered or "0" in schema.columns)
    found = set(map(name_key, sheet.names)) if by_name else set()
    absent = [name for name in (*needed, *request.target) if name_key(name) not in found]
    if not absent:
        wanted = [*needed, *request.target]
        renamed = dict(zip(_found(wanted, sheet), wanted, strict=True))
        return replace(sheet, names=[renamed.get(name, name) for name in sheet.names])
    if by_name and schema.header:
        more = f" (and {len(absent) - 1} more)" if len(absent) > 1 else ""
        raise InputError(
            f"{sheet.source} lacks the model's column {absent[0]!r}{more}. If it has no header, "
            f"give --no-header. {unknown('column', absent[0], sheet.names)}"
        )

    sheet = _only(sheet, named)
    everything = list(schema.columns)
    orders, targets = [everything], {field.name for field in schema.targets}
    if not request.target:
        orders += [[name for name in everything if name not in targets], needed]
    counts = (len(sheet.names), len(without_margins(sheet).names))
    fitting = [order for count in counts for order in orders if len(order) == count]
    if not fitting:
        sizes = " or ".join(str(size) for size in sorted({len(order) for order in orders}))
        shown = ", ".join(orders[-1][:12]) + ", …" * (len(orders[-1]) > 12)
        raise InputError(
            f"{sheet.source} has {counts[0]} features a row, and the model takes {sizes}, in the "
            f"order of training ({shown})."
        )
    if len({tuple(map(order.index, needed)) for order in fitting}) > 1:
        raise InputError(
            f"Every row of {sheet.source} ends in an empty cell, so its columns could be with or "
            "without the target. Give the target's column too, or remove the last delimiter."
        )
    return replace(sheet, names=fitting[0], columns=sheet.columns[: len(fitting[0])])


def _found(wanted: list[str], sheet: Sheet) -> list[str]:
    try:
        return find_columns(wanted, sheet.names)
    except InputError as error:
        raise InputError(f"{sheet.source}: {error}") from None


def _only(sheet: Sheet, kept: list[int]) -> Sheet:
    names, columns = [sheet.names[i] for i in kept], [sheet.columns[i] for i in kept]
    return replace(sheet, names=names, columns=columns)
