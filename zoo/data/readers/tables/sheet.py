"""A table that has been split into named columns, but whose cells are not yet parsed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from zoo.data.dataset import BlankRow
from zoo.data.matching import find_columns, printable
from zoo.data.readers.tables.numbers import Numerals, matches
from zoo.errors import InputError

_AS_TEXT = "^=\"(.*)\"$|^'([^']*)'?$"
_SPACE = "".join(map(chr, [9, 10, 13, 32, 0xA0, 0x200B, 0x200E, 0x200F, 0x202F, 0x3000, 0xFEFF]))


@dataclass(frozen=True)
class TextColumn:
    """A column of text, dictionary-encoded so that each distinct cell is parsed once."""

    values: pa.Array
    codes: Int[np.ndarray, " m"]

    @classmethod
    def of(cls, cells: pa.Array | pa.ChunkedArray) -> TextColumn:
        encoded = pc.dictionary_encode(pc.utf8_trim(cells, _SPACE))
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        # Spreadsheets mark a cell as text with ="007" or '007. Other programs write '007'.
        values = encoded.dictionary
        if matches(values, "^[=']").any():
            values = pc.replace_substring_regex(values, _AS_TEXT, r"\1\2")
        return cls(values, encoded.indices.to_numpy())

    @cached_property
    def counts(self) -> Int[np.ndarray, " distinct"]:
        return np.bincount(self.codes, minlength=len(self.values))

    def cell(self, row: int) -> str:
        return str(self.values[self.codes[row]].as_py())

    def isin(self, words: tuple[str, ...]) -> Bool[np.ndarray, " distinct"]:
        lowered = pa.array([word.strip().lower() for word in words], self.values.type)
        return np.asarray(pc.is_in(pc.utf8_lower(self.values), lowered))

    def take(self, rows: Bool[np.ndarray, " m"]) -> TextColumn:
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return TextColumn(self.values.take(kept), codes)

    def is_empty(self) -> bool:
        return bool(self.isin(("",)).all())


@dataclass(frozen=True)
class Sheet:
    source: str
    names: list[str]
    columns: Sequence[TextColumn | pd.Series]
    lines: Int[np.ndarray, " m"]  # each row's line or row number in the source
    line_word: str
    header: bool
    folder: Path = Path()  # that paths in cells are relative to
    delimiter: str | None = None
    assumed_marks: str = "."  # in 1.234 or 1,234, these imply a decimal point convention
    blank_rows: tuple[BlankRow, ...] = ()

    @cached_property
    def decimal_marks(self) -> dict[str, str]:
        """The decimal mark of each text column that shows one, by column name."""
        marks = {}
        for name, column in zip(self.names, self.columns, strict=True):
            if isinstance(column, TextColumn):
                numerals = Numerals.of(column.values)
                if numerals.mark and numerals.valid.mean() >= 0.5:
                    marks[name] = numerals.mark
        return marks

    def take(self, rows: Bool[np.ndarray, " m"]) -> Sheet:
        columns = [c.take(rows) if isinstance(c, TextColumn) else c[rows] for c in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows], blank_rows=())

    def select(self, indices: Sequence[int]) -> Sheet:
        names, columns = [self.names[i] for i in indices], [self.columns[i] for i in indices]
        return replace(self, names=names, columns=columns)

    def find(self, names: Iterable[str]) -> list[str]:
        """This sheet's spelling of each column name."""
        try:
            return find_columns(names, self.names)
        except InputError as error:
            hint = "If its first row is data, pass --no-header." if self.line_word == "line" else ""
            hint = hint if self.header else "It has no header, so its columns are numbered."
            raise InputError(f"{self.source}: {error} {hint}".strip()) from None

    def locate(self, row: int) -> str:
        return f"{self.source}, {self.line_word} {self.lines[row]}"


def as_text(column: TextColumn | pd.Series) -> TextColumn:
    if isinstance(column, TextColumn):
        return column
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # cells that hold lists
        codes, distinct = pd.factorize(column.map(str))
    values = distinct.to_numpy() if distinct.dtype == np.float32 else distinct.tolist()
    spellings = [*map(format_cell, values), ""]  # the code -1, for a missing cell, selects the last
    text = TextColumn.of(pa.array(spellings, pa.large_string()))
    text = TextColumn(text.values, text.codes[codes])
    return text if text.counts.all() else text.take(np.ones(len(codes), bool))


def format_cell(value: object) -> str:
    """Formats a typed cell as unambiguous text."""
    if not isinstance(value, float | np.floating):
        return "" if value is None else printable(value)
    # 1.234 could have a thousands separator, but 01.234 cannot.
    return re.sub(r"^(-?)(?=[1-9]\d{0,2}\.\d{3}$)", r"\g<1>0", str(value).removesuffix(".0"))
