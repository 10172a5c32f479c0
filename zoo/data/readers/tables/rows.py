"""Finds the header among rows of text, and turns the rows into a `Sheet` of columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from zoo.data.dataset import BlankRow
from zoo.data.limits import MAX_COLUMNS
from zoo.data.matching import name_key, normalize
from zoo.data.readers.request import Request
from zoo.data.readers.tables.numbers import is_number
from zoo.data.readers.tables.sheet import Sheet, TextColumn
from zoo.errors import InputError

_BLOCK_CELLS = 2**18  # held as Python strings at a time
NumberedRow: TypeAlias = tuple[int, list[str]]  # its line in the file, and its cells

SAMPLE_ROWS = 100


def to_sheet(
    rows: Iterator[NumberedRow], source: str, request: Request, spreadsheet: bool = False
) -> Sheet:
    """In a `spreadsheet`, cells have fixed columns, so short rows are padded."""
    word = "row" if spreadsheet else "line"
    skipped: dict[int, bool] = {}  # by line, whether the line is empty

    def skip(row: NumberedRow) -> None:
        line, cells = row
        skipped[line] = not spreadsheet and len(cells) < 2 and not "".join(cells).strip()

    def filled(rows: Iterable[NumberedRow], width: int | None = None) -> Iterator[NumberedRow]:
        for line, cells in rows if width is None else _padded(rows, width):
            if _is_spacer(cells) or (spreadsheet and not any(cells)):
                skip((line, cells))
            else:
                yield line, cells

    rows = filled(rows)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not any("".join(cells) for _, cells in sample):
        raise InputError(f"{source} is empty. Pass a table with one row per example.")
    widest = max(len(cells) for _, cells in sample)
    if widest > MAX_COLUMNS:
        raise InputError(
            f"{source} has {widest:,} columns, and the limit is {MAX_COLUMNS:,}. Use an .npz file."
        )
    if spreadsheet:
        sample = list(filled(sample, widest))

    start, has_header = find_start([cells for _, cells in sample], source, request)
    header = sample[start][1] if has_header else None
    body = sample[start + has_header :]
    if spreadsheet:
        if header is not None:
            header = header[: max(index for index, name in enumerate(header) if name) + 1]
        extent = widest if header is None else len(header)
        body, rows = list(filled(body, extent)), filled(rows, extent)
    if not body:
        raise InputError(f"{source} has a header and no rows. Add rows, or pass --no-header.")
    width = _width(header, [cells for _, cells in body])

    # Concatenated files repeat their header. Among two columns of text, that could be data.
    unlike_data = width > 2 or any(map(is_number, body[0][1]))
    repeated = header if unlike_data and not any(map(is_number, header or ())) else None

    def data_rows() -> Iterator[NumberedRow]:
        for line, cells in chain(body, rows):
            if len(cells) != width and cells != [""]:
                raise InputError(_length_error(f"{source}, {word} {line}", cells, width))
            if len(cells) == width and cells != repeated:
                yield line, cells
            else:
                skip((line, cells))

    lines, columns = _transpose(data_rows(), width)
    if header is None:
        names = [str(number + 1) for number in range(width)]
    else:
        names = [*map(normalize, header), *[""] * width][:width]
        for column in columns[len(header) :]:
            if not column.is_empty():
                row = int((~column.isin(("",)))[column.codes].argmax())
                cells = [other.cell(row) for other in columns]
                raise InputError(
                    _length_error(f"{source}, {word} {lines[row]}", cells, len(header))
                )
    above = sample[start + has_header - 1][0] if start + has_header else 0
    # Trailing rows of empty cells are rows to pandas, but a workbook's are only formatting.
    written = [] if spreadsheet else [line for line, empty in skipped.items() if not empty]
    last = max([*lines[-1:], *written], default=0)
    blank_rows = tuple(
        BlankRow(int(np.searchsorted(lines, line)), empty)
        for line, empty in sorted(skipped.items())
        if above < line <= last
    )
    return Sheet(source, names, columns, lines, word, has_header, blank_rows=blank_rows)


def _is_spacer(cells: list[str]) -> bool:
    """An empty row or a line of dashes. [""] is how a table of one column writes a missing cell."""
    text = "".join(cells)
    if text.strip(" \t\xa0\x1a-"):
        return False
    return any("---" in cell for cell in cells) or ("-" not in text and cells != [""])


def _width(header: list[str] | None, body: list[list[str]]) -> int:
    """The most common row length. A trailing delimiter can make it differ from the header's."""
    common = Counter(map(len, body)).most_common(1)[0][0]
    if header is None:
        return common
    fits_header = any(len(cells) == len(header) for cells in body)
    return len(header) if fits_header or "".join(header[common:]).strip() else common


def _padded(rows: Iterable[NumberedRow], width: int) -> Iterator[NumberedRow]:
    """Pads or cuts rows to `width`. A cell beyond the header's columns is a side note."""
    for line, cells in rows:
        yield line, cells[:width] + [""] * (width - len(cells))


def _transpose(rows: Iterator[NumberedRow], width: int) -> tuple[np.ndarray, list[TextColumn]]:
    lines: list[int] = []
    blocks: list[list[pa.Array]] = [[] for _ in range(width)]
    block_rows = max(_BLOCK_CELLS // width, 100)
    while True:
        flat: list[str] = []
        for line, cells in islice(rows, block_rows):
            lines.append(line)
            flat += cells
        for index, column in enumerate(blocks):
            column.append(pa.array(flat[index::width], pa.large_string()))
        if not flat:
            break
    if not lines:
        return np.array(lines), []
    blocks.reverse()  # so that each column's text can be freed as it is encoded
    return np.array(lines), [TextColumn.of(pa.chunked_array(blocks.pop())) for _ in range(width)]


def _length_error(where: str, cells: list[str], width: int) -> str:
    start = ", ".join(cells)[:60]
    if len(cells) > width:
        fix = "Name every column, and quote any cell that holds the delimiter, as 1,234 does."
    else:
        fix = "Complete the row, or delete it if it is a note or is truncated."
    return f"{where} has {len(cells)} cells where the table has {width} ({start!r}). {fix}"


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
    return 0, False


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


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _mostly_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > _count_filled(cells)
