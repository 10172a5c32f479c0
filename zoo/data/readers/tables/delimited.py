"""Reads the rows of a CSV, TSV or similar file."""

import codecs
import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from zoo.data.limits import MAX_TABLE_BYTES
from zoo.data.readers.request import Request
from zoo.data.readers.tables.numbers import is_number
from zoo.data.readers.tables.rows import NumberedRow, count_known, known_names
from zoo.errors import InputError

_ONE_COLUMN = "\x1f"
# Ties go to the first: a file with tabs or semicolons may well have a comma in every number.
_DELIMITERS = ("\t", ";", "|", ",", " ", _ONE_COLUMN)
_MAX_LINE_LENGTH = 2**24
_ENCODING_FIX = (
    "Name its encoding: --encoding cp1252 for Excel's plain CSV in Western languages, or "
    '--encoding utf-16 for its "Unicode Text". Or save it as "CSV UTF-8".'
)


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    """A space as the delimiter stands for any run of spaces and tabs."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _sample_rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # it is reported, with its line, when the whole file is read
        rows.extend(filter(None, _csv_reader(lines, delimiter, strict=False)))
    return rows


def find_delimiter(first_lines: Iterable[str], request: Request) -> str:
    """Prefers the one that shows the expected names, and then the most rows of equal length."""
    sample = [line.strip("\r\n ") for line in first_lines if line.strip()]
    known = known_names(request)

    def score(delimiter: str) -> tuple[int, float]:
        if not (rows := _sample_rows(sample, delimiter)):
            return 0, 0
        width, count = Counter(map(len, rows)).most_common(1)[0]
        names = max(count_known(row, known) for row in rows)
        if delimiter == _ONE_COLUMN:
            return names, 0.5
        # Text has spaces too, so they delimit only rows of mostly numbers.
        if width == 1 or (delimiter == " " and 2 * sum(map(is_number, rows[-1])) <= width):
            return (names if width == 1 and names > 1 else 0), 0
        return names, count - 0.25 if any(map(_holds_several_numbers, rows[-1])) else count

    return max(_DELIMITERS, key=score)


def _holds_several_numbers(cell: str) -> bool:
    return len(parts := cell.split()) > 1 and all(map(is_number, parts[:2])) and not is_number(cell)


def with_row_names(first_lines: list[str], delimiter: str) -> list[str]:
    """R's `write.table` starts each row with its name, with no header for that column."""
    rows = _sample_rows(first_lines, delimiter)
    if len(rows) < 2 or any(len(row) != len(rows[0]) + 1 for row in rows[1:]):
        return first_lines
    names = [row[0] for row in rows[1:]]
    # Unquoted, a comma in every row's 1,234 would look the same.
    is_quoted = all(line.startswith('"') for line in first_lines if line.strip())
    are_names = all(name.isdigit() or not is_number(name) for name in names)
    are_names = are_names and len(set(names)) == len(names) and any(row[-1] for row in rows[1:])
    is_header = first_lines[0].strip() and not all(map(is_number, rows[0]))
    if not (are_names and is_header) or (delimiter == "," and not is_quoted):
        return first_lines
    return [f'""{delimiter}{first_lines[0]}', *first_lines[1:]]


def delimited_rows(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[NumberedRow]:
    reader = _csv_reader(lines, delimiter, strict=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _joins_rows(cells, delimiter):
                raise InputError(
                    f"{path}, line {line}: a quotation mark makes one cell of the rows down to "
                    f'line {reader.line_num}. Remove it, or write a lone " as """".'
                )
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is not closed, has text after it, or holds "
            f'too long a cell ({error}). Inside a quoted cell, write " as "".'
        ) from error


def _joins_rows(cells: list[str], delimiter: str) -> bool:
    """Whether stray quotes, such as ditto marks, joined lines that are each a complete row."""
    rows = [line.split(delimiter) for line in delimiter.join(cells).splitlines() if line]
    suspect = len(rows) > 2 or any(cell.startswith(delimiter) for cell in cells)
    if not suspect or len(cells) < 3 or any(len(row) != len(cells) for row in rows):
        return False
    return any(all(map(is_number, column)) for column in zip(*rows, strict=True))


def text_lines(path: Path, encoding: str) -> Generator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if path.is_file():  # a pipe can be read only once
            with opener(path, "rb") as packed:
                packed.seek(MAX_TABLE_BYTES)
                if packed.read(1):
                    raise InputError(
                        f"{path} holds more than the limit of {MAX_TABLE_BYTES // 2**30} GiB of "
                        "text. Save it as Parquet, or use a subset of it."
                    )
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with opener(path, "rt", encoding=codec, newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_LENGTH), ""), 1):
                if "\0" in line:
                    raise InputError(
                        f"{path}, line {number} holds NUL bytes: it is damaged, or is not "
                        f"{encoding} text. {_ENCODING_FIX}"
                    )
                if len(line) == _MAX_LINE_LENGTH:
                    raise InputError(f"{path}, line {number} is too long to be a row of a table.")
                yield line
    except LookupError as error:
        raise InputError(f"There is no text encoding {encoding!r}. {_ENCODING_FIX}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text. {_ENCODING_FIX}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
