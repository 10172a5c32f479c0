"""One column's cells as numbers, truths, dates or categories. A cell that is none is an error."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from zoo.data.dataset import Array
from zoo.data.matching import TRUTH, TRUTH_LETTERS, name_key, tidy, value_key
from zoo.data.readers.request import Request
from zoo.data.readers.tables.dates import (
    find_order,
    first_ambiguous,
    from_serials,
    lack_century,
    look_like_serials,
    parse_dates,
)
from zoo.data.readers.tables.numbers import GROUPING, Numerals, matches
from zoo.data.readers.tables.sheet import MISSING, Sheet, Text, as_text
from zoo.errors import InputError

_TRUE = tuple(word for word, truth in (TRUTH | TRUTH_LETTERS).items() if truth)
_FALSE = tuple(word for word, truth in (TRUTH | TRUTH_LETTERS).items() if not truth)


@dataclass(frozen=True)
class Cells:
    sheet: Sheet
    index: int
    request: Request

    @property
    def name(self) -> str:
        return self.sheet.names[self.index]

    @cached_property
    def typed(self) -> pd.Series | None:
        """The column as it is, where its source already knows it as numbers or dates."""
        column = self.sheet.columns[self.index]
        return None if isinstance(column, Text) or column.dtype.kind not in "biufmM" else column

    @cached_property
    def text(self) -> Text:
        return as_text(self.sheet.columns[self.index])

    @cached_property
    def present(self) -> Bool[np.ndarray, " distinct"]:
        return ~self.text.among((*MISSING, *self.request.missing))

    @cached_property
    def numerals(self) -> Numerals:
        return Numerals.of(self.text.values)

    @cached_property
    def truths(self) -> Float[np.ndarray, " distinct"]:
        return np.select([self.text.among(_TRUE), self.text.among(_FALSE)], [1.0, 0.0], np.nan)

    def numbers(self, truths: bool = False) -> Float[np.ndarray, " m"]:
        """NaN for a missing cell. With `truths`, words for true and false count as 1 and 0."""
        if self.typed is not None and self.typed.dtype.kind != "M" and not self._was_percent:
            return self._typed_numbers(self.typed)
        numbers = self.numerals.parse(self.decimal_mark)
        if truths:
            numbers = np.where(np.isnan(numbers), self.truths, numbers)
        percent = self.numerals.percent
        if percent.any() or self._was_percent:  # among 12% and 20%, 15 is not 1500%
            self.refuse(self.present & ~percent & (np.abs(numbers) > 1), "a percentage with its %")
        self.refuse(self.present & ~np.isfinite(numbers), "true or false" if truths else "a number")
        if len(currencies := self.numerals.currencies()) > 1:
            raise InputError(
                f"Column {self.name!r} of {self.sheet.source} mixes currencies "
                f"({', '.join(currencies)}). Convert them to one."
            )
        return np.take(np.where(self.present, numbers, np.nan), self.text.codes)

    def are_serial_dates(self) -> bool:
        return bool(self.present.any() and look_like_serials(self.text.values)[self.present].all())

    def dates(self) -> Array:
        if self.typed is not None and self.typed.dtype.kind == "M":
            return pd.to_datetime(self.typed, utc=True).to_numpy("datetime64[us]")
        if self.are_serial_dates():
            return from_serials(self.numbers())
        order = self.request.dates or find_order(self.text.values)
        if order is None:
            raise InputError(
                f"{self._cell(first_ambiguous(self.text.values))} could have its day or its month "
                "first. Give --dates day-first or --dates month-first."
            )
        self.refuse(self.present & lack_century(self.text.values), "a date with its century")
        dates = parse_dates(self.text.values, order)
        self.refuse(self.present & np.isnat(dates), "a date")
        return np.take(np.where(self.present, dates, np.datetime64("NaT", "us")), self.text.codes)

    def categories(self, numeric: bool = True) -> pd.Categorical[Any]:
        """With `numeric`, numbers may be spelt in the file's own way: 2,5 is 2.5."""
        numerals, values = self.numerals, self.text.values
        if numeric and numerals.either[self.present].all() and matches(values, GROUPING).any():
            numbers = numerals.parse(self.decimal_mark)
            self.refuse(self.present & np.isnan(numbers), "a number")
            spellings = [repr(number).removesuffix(".0") for number in numbers.tolist()]
            return self.merged(spellings, self.present)
        return self.merged(values.to_pylist(), self.present)

    def merged(
        self, spellings: list[str], present: Bool[np.ndarray, " distinct"]
    ) -> pd.Categorical[Any]:
        """Spellings of one value become one category, under the commonest of them."""
        places: dict[str, int] = {}
        names: list[str] = []
        codes = np.full(len(spellings), -1)
        for index in np.argsort(-self.text.counts, kind="stable").tolist():
            if present[index] and (key := value_key(spellings[index])):
                codes[index] = places.setdefault(key, len(places))
                if len(places) > len(names):
                    names.append(tidy(spellings[index]))
        return pd.Categorical.from_codes(codes[self.text.codes], pd.Index(names, dtype=object))

    def refuse(self, strays: Bool[np.ndarray, " distinct"], kind: str) -> None:
        if not strays.any():
            return
        stray = int(self.text.codes[strays[self.text.codes].argmax()])
        count = int(self.text.counts[strays].sum())
        others = f", nor are {count - 1:,} more of its cells" if count > 1 else ""
        if self.numerals.either[stray] and kind == "a number":
            kind = "a finite number with the decimal mark of the others"
        declare = " If the column holds codes, name it in --categories."
        raise InputError(
            f"{self._cell(stray)} is not {kind}{others}. Correct it, or give --missing "
            f"{self._shown(stray)} if it means no value.{declare * (self.request.like is None)}"
        )

    @cached_property
    def _was_percent(self) -> bool:
        like = self.request.like
        return like is not None and name_key(self.name) in map(name_key, like.layout.percent)

    def _typed_numbers(self, column: pd.Series) -> Float[np.ndarray, " m"]:
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        numbers = np.array(column.to_numpy(dtype=np.float64, na_value=np.nan))
        if self.request.missing:
            numbers[~self.present[self.text.codes]] = np.nan
        if np.isinf(numbers).any():
            self.refuse(self.text.among(("inf", "-inf")) & self.present, "a finite number")
        return numbers

    @cached_property
    def decimal_mark(self) -> str:
        """By the option, or else the column's own cells, the other columns, or the file's kind."""
        own = self.numerals.mark
        unclear = self.numerals.ambiguous & self.present
        telling = (self.numerals.point != self.numerals.comma).sum()
        if self.request.decimal or telling >= unclear.sum():
            return self.request.decimal or own or "point"
        marks = self.sheet.decimal_marks | ({own} if own else set())
        if len(marks) == 1:
            return marks.pop()
        after_commas = self.request.like is not None and self.request.like.layout.decimal_comma
        lone = "" if after_commas else self.sheet.read_as_point
        assumed = f"^[^.,]*[{lone}]" if lone else "^$"
        if own != "comma" and matches(self.numerals.bare.filter(unclear), assumed).all():
            return "point"
        raise InputError(
            f"{self._cell(int(unclear.argmax()))} could have a decimal mark or a thousands "
            "separator. Give --decimal point or --decimal comma."
        )

    def _cell(self, value: int) -> str:
        row = int((self.text.codes == value).argmax())
        return f"{self.sheet.where(row)}: {self._shown(value)} in column {self.name!r}"

    def _shown(self, value: int) -> str:
        return repr(self.text.values[value].as_py()[:60])
