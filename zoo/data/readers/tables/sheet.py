"""A table whose columns are told apart and named, but whose cells are not yet understood."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from zoo.data.dataset import BlankRow
from zoo.data.matching import printable
from zoo.data.readers.tables.numbers import Numerals, matches

_AS_TEXT = "^=\"(.*)\"$|^'([^']*)'?$"
_SPACE = "".join(map(chr, [9, 10, 13, 32, 0xA0, 0x200B, 0x200E, 0x200F, 0x202F, 0x3000, 0xFEFF]))


@dataclass(frozen=True)
class Text:
    """A column of text as its distinct cells, so that each spelling is parsed once."""

    values: pa.Array
    codes: Int[np.ndarray, " m"]

    @classmethod
    def of(cls, cells: pa.Array | pa.ChunkedArray) -> Text:
        encoded = pc.dictionary_encode(pc.utf8_trim(cells, _SPACE))
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        # Spreadsheets are told to keep a cell as text by ="007" or '007; others write '007'.
        values = encoded.dictionary
        if matches(values, "^[=']").any():
            values = pc.replace_substring_regex(values, _AS_TEXT, r"\1\2")
        return cls(values, encoded.indices.to_numpy())

    @cached_property
    def counts(self) -> Int[np.ndarray, " distinct"]:
        return np.bincount(self.codes, minlength=len(self.values))

    def among(self, words: tuple[str, ...]) -> Bool[np.ndarray, " distinct"]:
        lowered = pa.array([word.strip().lower() for word in words], self.values.type)
        return np.asarray(pc.is_in(pc.utf8_lower(self.values), lowered))

    def take(self, rows: Bool[np.ndarray, " m"]) -> Text:
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return Text(self.values.take(kept), codes)

    def is_empty(self) -> bool:
        return bool(self.among(("",)).all())


@dataclass(frozen=True)
class Sheet:
    source: str
    names: list[str]
    columns: Sequence[Text | pd.Series]
    lines: Int[np.ndarray, " m"]  # where the user will find each row
    line_word: str
    header: bool
    folder: Path = Path()  # that paths in cells start from
    delimiter: str | None = None
    read_as_point: str = "."  # a lone "." or "," before three digits that needs no asking
    blank_rows: tuple[BlankRow, ...] = ()

    @cached_property
    def decimal_marks(self) -> dict[str, str]:
        """Those that the columns of written numbers show, by name."""
        marks = {}
        for name, column in zip(self.names, self.columns, strict=True):
            if isinstance(column, Text):
                numerals = Numerals.of(column.values)
                if numerals.mark and numerals.either.mean() >= 0.5:
                    marks[name] = numerals.mark
        return marks

    def take(self, rows: Bool[np.ndarray, " m"]) -> Sheet:
        columns = [c.take(rows) if isinstance(c, Text) else c[rows] for c in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows], blank_rows=())

    def where(self, row: int) -> str:
        return f"{self.source}, {self.line_word} {self.lines[row]}"


def as_text(column: Text | pd.Series) -> Text:
    if isinstance(column, Text):
        return column
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # cells that hold lists
        codes, distinct = pd.factorize(column.map(str))
    values = distinct.to_numpy() if distinct.dtype == np.float32 else distinct.tolist()
    spellings = [spell(value) for value in values] + [""] * bool((codes < 0).any())
    text = Text.of(pa.array(spellings, pa.large_string()))
    text = Text(text.values, text.codes[codes])
    return text if text.counts.all() else text.take(np.ones(len(codes), bool))


def spell(value: object) -> str:
    """A typed cell as text that can be read in only one way."""
    if not isinstance(value, float | np.floating):
        return "" if value is None else printable(value)
    # 1.234 could be a thousand, and 01.234 cannot.
    return re.sub(r"^(-?)(?=[1-9]\d{0,2}\.\d{3}$)", r"\g<1>0", str(value).removesuffix(".0"))
