"""Reads the rows of a CSV, TSV or similar file."""

import codecs
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.data.limits import MAX_TABLE_BYTES
from zoo.data.readers.request import Request
from zoo.data.readers.tables.header import NumberedRow, count_known, known_names
from zoo.data.readers.tables.numbers import is_number
from zoo.errors import InputError

_ONE_COLUMN = "\x1f"
# Ties go to the first: a file with tabs or semicolons may well have a comma in every number.
_DELIMITERS = ("\t", ";", "|", ",", " ", _ONE_COLUMN)
_SEPARATOR_HINT = re.compile(r"sep=.\s*")  # a first line that is meant for Excel
_MAX_LINE_LENGTH = 2**24
_ENCODING_FIX = (
    "Name its encoding: --encoding cp1252 for Excel's plain CSV in Western languages, or "
    '--encoding utf-16 for its "Unicode Text". Or save it as "CSV UTF-8".'
)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    quote: str = '"'
    requoted: bool = False
    """Each line is one quoted cell, as when a spreadsheet has opened it with another delimiter."""

    def reader(self, lines: Iterable[str], strict: bool) -> Any:
        if self.requoted:
            lines = ("".join(cells[:1]) for cells in csv.reader(lines))
        if self.delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        q, d = self.quote, re.escape(self.delimiter)
        padded = re.compile(rf"({q}(?:[^{q}]|{q}{q})*+{q})(?: +(?={d}|\s*$))?")
        unpadded = (padded.sub(r"\1", line) if f"{q} " in line else line for line in lines)
        return csv.reader(
            unpadded, delimiter=self.delimiter, quotechar=q, skipinitialspace=True, strict=strict
        )


_DIALECTS = (
    *map(Dialect, _DELIMITERS),
    *(Dialect(delimiter, quote="'") for delimiter in ",; "),
    *(Dialect(delimiter, requoted=True) for delimiter in ",;\t"),
)


def find_dialect(first_lines: Iterable[str], request: Request) -> Dialect:
    """Prefers the dialect that shows the expected names, then the most rows of equal length."""
    sample = [line.strip("\r\n ") for line in first_lines if line.strip()]
    known = known_names(request)
    all_quoted = all(re.fullmatch(r'"(?:[^"]|"")*+"', line) for line in sample)
    has_single_quotes = any(re.search(r"(^|[,; ])'[^']+'([,; ]|$)", line) for line in sample)

    def score(dialect: Dialect) -> tuple[int, float]:
        rows: list[list[str]] = []
        possible = all_quoted if dialect.requoted else dialect.quote == '"' or has_single_quotes
        with suppress(csv.Error):  # reported, with its line, when the file is read
            rows.extend(dialect.reader(sample, strict=False) if possible else ())
        if not rows:
            return 0, 0
        width, count = Counter(map(len, rows)).most_common(1)[0]
        names = max(count_known(row, known) for row in rows)
        if dialect.delimiter == _ONE_COLUMN:
            return names, 0.5
        # Text has spaces too, so they delimit only rows of mostly numbers.
        if width == 1 or (dialect.delimiter == " " and 2 * sum(map(is_number, rows[-1])) <= width):
            return (names if width == 1 and names > 1 else 0), 0
        if dialect.requoted and not names and width < 3:
            return 0, 0  # one column of numbers such as "1,5"
        return names, count - 0.25 * any(map(_holds_several_numbers, rows[-1]))

    return max(_DIALECTS, key=score)


def _holds_several_numbers(cell: str) -> bool:
    return len(parts := cell.split()) > 1 and all(map(is_number, parts[:2])) and not is_number(cell)


def with_row_names(first_lines: list[str], dialect: Dialect) -> list[str]:
    """R's `write.table` starts each row with its name, with no header for that column."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(filter(None, dialect.reader(first_lines, strict=False)))
    if len(rows) < 2 or any(len(row) != len(rows[0]) + 1 for row in rows[1:]):
        return first_lines
    names = [row[0] for row in rows[1:]]
    # Unquoted, a comma in every row's 1,234 would look the same.
    is_quoted = all(line.startswith('"') for line in first_lines if line.strip())
    are_names = all(name.isdigit() or not is_number(name) for name in names)
    are_names = are_names and len(set(names)) == len(names) and any(row[-1] for row in rows[1:])
    is_header = first_lines[0].strip() and not all(map(is_number, rows[0]))
    if (
        not (are_names and is_header)
        or (dialect.delimiter == "," and not is_quoted)
        or dialect.requoted
    ):
        return first_lines
    return [f'""{dialect.delimiter}{first_lines[0]}', *first_lines[1:]]


def delimited_rows(lines: Iterable[str], dialect: Dialect, path: Path) -> Iterator[NumberedRow]:
    reader = dialect.reader(lines, strict=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _joins_rows(cells, dialect.delimiter):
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
                yield "\n" if number == 1 and _SEPARATOR_HINT.fullmatch(line) else line
    except LookupError as error:
        raise InputError(f"There is no text encoding {encoding!r}. {_ENCODING_FIX}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text. {_ENCODING_FIX}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
