"""Finds where a table starts in its file, and whether its first row is a header."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from zoo.data.matching import name_key
from zoo.data.readers.request import Request
from zoo.data.readers.tables.numbers import is_number
from zoo.errors import InputError

NumberedRow: TypeAlias = tuple[int, list[str]]  # its line in the file, and its cells

SAMPLE_ROWS = 100


def known_names(request: Request) -> set[str]:
    """Names expected in the header. Numbers are excluded, since data rows hold numbers too."""
    names = [*request.target, *request.columns, *request.drop, *request.categories]
    if request.schema is not None:
        names += request.schema.columns
    return {name_key(name) for name in names if name and not is_number(name)}


def count_known(cells: Sequence[str], known: set[str]) -> int:
    words = (cell for cell in cells if not cell.replace(".", "").isdigit())
    return len(known.intersection(map(name_key, words))) if known else 0


def find_start(rows: Sequence[list[str]], source: str, request: Request) -> tuple[int, bool]:
    """The index of the table's first row, below any title, and whether that row is a header."""
    known = known_names(request)
    filled = list(map(_count_filled, rows))
    full = [index for index, count in enumerate(filled) if 2 * count > max(filled)]
    if request.header is not False:
        named = [count_known(row, known) for row in rows]
        # The row with the most names; of those, not a title or a comment that mentions one.
        best = max(range(len(rows)), key=lambda i: (named[i], i in full, rows[i][0][:1] != "#"))
        if named[best] and not any(_mostly_numbers(rows[i]) for i in full if i < best):
            return best, True

    width = Counter(map(len, rows)).most_common(1)[0][0]
    start = next((i for i in full if len(rows[i]) == width), full[0])
    if any(map(is_number, rows[start])):  # so a row of another length above it is not a title
        start = full[0]
    if request.header or (request.header is None and _is_header(rows[start], source, request)):
        return start, True
    return next((i for i, row in enumerate(rows) if not _is_title(row, rows, width)), 0), False


def _is_header(cells: Sequence[str], source: str, request: Request) -> bool:
    first = [cell.strip() for cell in cells]
    numbers = [cell for cell in first if is_number(cell)]
    labels = first[1:] if first[0] == "" else first
    if len(labels) > 2 and labels == [str(number) for number in range(len(labels))]:
        return True  # as pandas writes columns that have no names, perhaps after its index
    if (schema := request.schema) is not None:
        if not schema.is_table:
            return schema.header and not numbers
        has_numbers = any(field.kind == "number" for field in schema.fields)
        return schema.header or (has_numbers and not numbers)

    if not numbers:
        return True
    # Numbers can be names, as years are, but then they are distinct integers.
    if len(set(numbers)) < len(numbers) or not all(map(str.isdigit, numbers)):
        return False
    positions = {str(number + 1) for number in range(len(first))}
    if not positions.issuperset(request.target):
        return True
    if request.target and set(request.target) <= set(first):
        raise InputError(
            f"The first row of {source} ({', '.join(first[:6])}) could be names or data. Pass "
            "--header if it names the columns, or --no-header to number them 1, 2, …"
        )
    return False


def _is_title(cells: Sequence[str], rows: Sequence[list[str]], width: int) -> bool:
    """Distinguishes a title above headerless data from a row with missing cells."""
    text = cells[0].strip()
    if _count_filled(cells) > 1 or is_number(text):
        return False
    is_phrase = " " in text and sum(row[0].strip() == text for row in rows) == 1
    return len(cells) < width or (is_phrase and width > 2)


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _mostly_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > _count_filled(cells)
