"""From rows of text to columns. A row that does not fit is an error, never a shifted column."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from zoo.data.dataset import BlankRow
from zoo.data.limits import MOST_COLUMNS
from zoo.data.matching import tidy
from zoo.data.readers.request import Request
from zoo.data.readers.tables.header import SAMPLE_ROWS, NumberedRow, find_start
from zoo.data.readers.tables.numbers import is_number
from zoo.data.readers.tables.sheet import Sheet, Text
from zoo.errors import InputError

_BLOCK_CELLS = 2**18  # held as Python strings at a time


def to_sheet(
    rows: Iterator[NumberedRow], source: str, request: Request, spreadsheet: bool = False
) -> Sheet:
    """In a `spreadsheet` each cell knows its column, so rows may stop short."""
    word = "row" if spreadsheet else "line"
    skipped: dict[int, bool] = {}  # by line, whether it is an empty one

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
        raise InputError(f"{source} is empty. Give a table with a row for each example.")
    widest = max(len(cells) for _, cells in sample)
    if widest > MOST_COLUMNS:
        raise InputError(
            f"{source} has {widest:,} columns, and the limit is {MOST_COLUMNS:,}. Use an .npz file."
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
        raise InputError(f"{source} has a header and no rows. Add rows, or give --no-header.")
    width = _width(header, [cells for _, cells in body])

    # Files joined end to end repeat their header. Among two columns of text, that could be data.
    unlike_data = width > 2 or any(map(is_number, body[0][1]))
    repeated = header if unlike_data and not any(map(is_number, header or ())) else None

    def fitting() -> Iterator[NumberedRow]:
        for line, cells in chain(body, rows):
            if len(cells) != width and cells != [""]:
                raise InputError(_misfit(f"{source}, {word} {line}", cells, width))
            if len(cells) == width and cells != repeated:
                yield line, cells
            else:
                skip((line, cells))

    lines, columns = _transpose(fitting(), width)
    if header is None:
        names = [str(number + 1) for number in range(width)]
    else:
        names = [*map(tidy, header), *[""] * width][:width]
        for column in columns[len(header) :]:
            if not column.is_empty():
                row = int((~column.among(("",)))[column.codes].argmax())
                cells = [c.values[c.codes[row]].as_py() for c in columns]
                raise InputError(_misfit(f"{source}, {word} {lines[row]}", cells, len(header)))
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
    """An empty row or a rule of dashes. [""] is how a table of one column writes a missing cell."""
    text = "".join(cells)
    if text.strip(" \t\xa0\x1a-"):
        return False
    return any("---" in cell for cell in cells) or ("-" not in text and cells != [""])


def _width(header: list[str] | None, body: list[list[str]]) -> int:
    """The usual length of a row. It may differ from the header's by a delimiter at the end."""
    usual = Counter(map(len, body)).most_common(1)[0][0]
    if header is None:
        return usual
    fits_header = any(len(cells) == len(header) for cells in body)
    return len(header) if fits_header or "".join(header[usual:]).strip() else usual


def _padded(rows: Iterable[NumberedRow], width: int) -> Iterator[NumberedRow]:
    """A cell past `width` is a note in the margin: the header has no name for its column."""
    for line, cells in rows:
        yield line, cells[:width] + [""] * (width - len(cells))


def _transpose(rows: Iterator[NumberedRow], width: int) -> tuple[np.ndarray, list[Text]]:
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
    return np.array(lines), [Text.of(pa.chunked_array(blocks.pop())) for _ in range(width)]


def _misfit(where: str, cells: list[str], width: int) -> str:
    start = ", ".join(cells)[:60]
    if len(cells) > width:
        cure = "Name every column, and quote any cell that holds the delimiter, as 1,234 does."
    else:
        cure = "Complete the row, or delete it if it is a note or is cut short."
    return f"{where} has {len(cells)} cells where the table has {width} ({start!r}). {cure}"
