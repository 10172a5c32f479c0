"""A table that has been split into named columns, but whose cells are not yet parsed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from zoo.data.dataset import BlankRow
from zoo.data.matching import name_key, normalize, printable
from zoo.data.readers.request import Request
from zoo.data.readers.tables.numbers import BoolMask, Numerals, matches
from zoo.data.schema import Schema
from zoo.errors import InputError, unknown
from zoo.support.display import abbreviate

_WHITESPACE = "\t\n\r \xa0\u200b\u200e\u200f\u202f\u3000\ufeff"


@dataclass(frozen=True)
class TextColumn:
    """A column of text, dictionary-encoded so that each distinct cell is parsed only once.

    `values` holds the distinct cells, and `codes` holds each row's index into them. The methods
    that return a mask have one entry per distinct cell; `mask[codes]` has one per row.
    """

    values: pa.Array
    codes: Int[np.ndarray, " m"]

    @classmethod
    def from_strings(cls, cells: pa.ChunkedArray) -> "TextColumn":
        encoded = pc.dictionary_encode(pc.utf8_trim(cells, _WHITESPACE)).combine_chunks()
        values = encoded.dictionary
        # Spreadsheets mark a cell as text with ="007" or '007. Other programs write '007'.
        if matches(values, "^[=']").any():
            values = pc.replace_substring_regex(values, "^=\"(.*)\"$|^'([^']*)'?$", r"\1\2")
        return cls(values, encoded.indices.to_numpy())

    @classmethod
    def from_series(cls, column: pd.Series) -> "TextColumn":
        try:
            codes, distinct = pd.factorize(column)
        except TypeError:  # the cells hold lists
            codes, distinct = pd.factorize(column.map(str))
        values = distinct.to_numpy() if distinct.dtype == np.float32 else distinct.tolist()
        strings = [*map(format_cell, values), ""]  # a missing cell has the code -1, the last entry
        text = cls.from_strings(pa.chunked_array([strings], pa.large_string()))
        text = cls(text.values, text.codes[codes])
        return text if text.counts.all() else text[:]

    def __getitem__(self, rows: BoolMask | slice) -> "TextColumn":
        """Selects rows, and drops the distinct values that no longer occur."""
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return TextColumn(self.values.take(kept), codes)

    @cached_property
    def counts(self) -> Int[np.ndarray, " distinct"]:
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def numerals(self) -> Numerals:
        return Numerals(self.values)

    def cell(self, row: int) -> str:
        return str(self.values[self.codes[row]].as_py())

    def matches(self, pattern: str) -> BoolMask:
        return matches(self.values, pattern)

    def isin(self, *words: str) -> BoolMask:
        """Ignores case."""
        lowered = pa.array([word.strip().lower() for word in words], self.values.type)
        return np.asarray(pc.is_in(pc.utf8_lower(self.values), lowered))


def format_cell(value: object) -> str:
    """Formats a typed cell as unambiguous text."""
    if not isinstance(value, float | np.floating):
        return "" if value is None else printable(value)
    # 1.234 could have a thousands separator, but 01.234 cannot.
    return re.sub(r"^(-?)(?=[1-9]\d{0,2}\.\d{3}$)", r"\g<1>0", str(value).removesuffix(".0"))


@dataclass(frozen=True)
class Sheet:
    """A text file or a workbook has `TextColumn`s, and any other source has pandas Series."""

    source: str
    request: Request
    names: list[str]
    columns: Sequence[TextColumn | pd.Series]
    line_numbers: Int[np.ndarray, " m"]
    has_header: bool
    delimiter: str | None = None
    point_separators: str = "."
    """If no cell shows the decimal mark, these separators in 1.234 or 1,234 imply a point."""
    blank_rows: tuple[BlankRow, ...] = ()

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._indices_by_key

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(name_key(name), []).append(index)
        return indices

    def find_all(self, name: str) -> list[int]:
        """The indices of the columns with this name. An exact spelling excludes similar ones."""
        if name not in self:
            hint = " If its first row is data, pass --no-header." if self.delimiter else ""
            hint = hint if self.has_header else " It has no header, so its columns are numbered."
            raise InputError(f"{self.source}: {unknown('column', name, self.names)}{hint}")
        indices = self._indices_by_key[name_key(name)]
        return [index for index in indices if self.names[index] == normalize(name)] or indices

    def find(self, name: str) -> int:
        """The index of the only column with this name."""
        if len(indices := self.find_all(name)) > 1:
            raise InputError(
                f"In {self.source}, {len(indices)} columns are named {name!r}. Rename all but one."
            )
        return indices[0]

    def locate(self, row: int) -> str:
        """The position of a row, for messages."""
        return f"{self.source}, {'line' if self.delimiter else 'row'} {self.line_numbers[row]}"

    @cached_property
    def decimal_marks(self) -> dict[str, str]:
        """The decimal mark of each text column that shows one, by column name."""
        marks = {}
        for name, column in zip(self.names, self.columns, strict=True):
            is_numeric = isinstance(column, TextColumn) and column.numerals.valid.mean() >= 0.5
            if is_numeric and (mark := column.numerals.majority_mark):
                marks[name] = mark
        return marks

    def take(self, rows: BoolMask) -> "Sheet":
        columns = [column[rows] for column in self.columns]
        return replace(self, columns=columns, line_numbers=self.line_numbers[rows], blank_rows=())

    def select(self, indices: Sequence[int]) -> "Sheet":
        names, columns = [self.names[i] for i in indices], [self.columns[i] for i in indices]
        return replace(self, names=names, columns=columns)

    def drop_empty_columns(self) -> "Sheet":
        """Drops the empty, unnamed columns that leading or trailing delimiters create."""
        empty = [isinstance(c, TextColumn) and c.isin("").all() for c in self.columns]
        if self.has_header:
            return self.select([i for i, name in enumerate(self.names) if name or not empty[i]])
        # The columns are identified by position, so only trailing ones can be dropped.
        return self.select([i for i in range(len(empty)) if not all(empty[i:])])


def match_columns(sheet: Sheet, schema: Schema) -> Sheet:
    """Gives the columns of new data the model's names, matching by name or else by position."""
    inputs = [field.name for field in schema.fields] if schema.is_table else [schema.input or ""]
    wanted = [*inputs, *sheet.request.target]
    named = sheet.select([index for index, name in enumerate(sheet.names) if name])
    # pandas' default 0, 1, … are not names, unless the training data used them too.
    is_numbered = named.names == list(map(str, range(len(named.names))))
    if sheet.has_header and (not is_numbered or "0" in schema.columns):
        absent = [name for name in wanted if name not in sheet]
        if not absent:
            renamed = {sheet.find(name): name for name in wanted}
            return replace(sheet, names=[renamed.get(*item) for item in enumerate(sheet.names)])
        if schema.header:
            more = f" (and {len(absent) - 1} more)" if len(absent) > 1 else ""
            raise InputError(
                f"{sheet.source} lacks the model's column {absent[0]!r}{more}. If it has no "
                f"header, pass --no-header. {unknown('column', absent[0], sheet.names)}"
            )

    # New data may have all the training columns, all but the targets, or only the inputs.
    layouts, targets = [list(schema.columns)], {field.name for field in schema.targets}
    if not sheet.request.target:
        layouts += [[name for name in schema.columns if name not in targets], inputs]
    widths = len(named.names), len(named.drop_empty_columns().names)
    fitting = [layout for width in widths for layout in layouts if len(layout) == width]
    if not fitting:
        expected = " or ".join(map(str, sorted(set(map(len, layouts)))))
        raise InputError(
            f"{sheet.source} has {widths[0]} features per row, but the model takes {expected}, "
            f"in the same order as in training ({abbreviate(layouts[-1], 12)})."
        )
    if len({tuple(map(layout.index, inputs)) for layout in fitting}) > 1:
        raise InputError(
            f"Every row of {sheet.source} ends in an empty cell, so its columns could be with or "
            "without the target. Include the target column, or remove the last delimiter."
        )
    return replace(named, names=fitting[0], columns=named.columns[: len(fitting[0])])
