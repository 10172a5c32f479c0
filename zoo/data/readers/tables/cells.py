"""Parses one column as numbers, booleans, dates or categories. An invalid cell is an error."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float

from zoo.data.dataset import Array
from zoo.data.matching import BOOLEAN_LETTERS, BOOLEAN_WORDS, MISSING, normalize, value_key
from zoo.data.readers.request import Request
from zoo.data.readers.tables import dates, durations
from zoo.data.readers.tables.numbers import GROUPING, Numerals, matches
from zoo.data.readers.tables.sheet import Sheet, TextColumn, as_text
from zoo.data.schema import Clock, DurationFormat, Field, Kind
from zoo.errors import Advice, InputError, counted

_TRUE = tuple(word for word, value in (BOOLEAN_WORDS | BOOLEAN_LETTERS).items() if value)
_FALSE = tuple(word for word, value in (BOOLEAN_WORDS | BOOLEAN_LETTERS).items() if not value)


@dataclass(frozen=True)
class Cells:
    """One column of a sheet. Arrays of shape `distinct` have one entry per distinct cell."""

    sheet: Sheet
    index: int
    request: Request

    @property
    def name(self) -> str:
        return self.sheet.names[self.index]

    @cached_property
    def typed(self) -> pd.Series | None:
        """The column itself, if its source already stores it as numbers or dates."""
        column = self.sheet.columns[self.index]
        return column if isinstance(column, pd.Series) and column.dtype.kind in "biufmM" else None

    @cached_property
    def text(self) -> TextColumn:
        return as_text(self.sheet.columns[self.index])

    @cached_property
    def field(self) -> Field | None:
        """How this column was read in training. None for the training data itself."""
        return self.request.schema.by_name.get(self.name) if self.request.schema else None

    @cached_property
    def declared_missing(self) -> Bool[np.ndarray, " distinct"]:
        """Cells that are empty or named by --missing. Numbers match by value: -999 is -999.0."""
        declared = self.text.isin(("", *self.request.missing))
        words = Numerals.of(pa.array([word.strip() for word in self.request.missing], pa.string()))
        if words.valid.any():
            mark = self.request.decimal or (self.field.decimal if self.field else None)
            declared |= np.isin(self.numerals.parse_each(mark), words.parse_each(mark))
        return declared

    @cached_property
    def present(self) -> Bool[np.ndarray, " distinct"]:
        """Cells with a value. Except in a category, words such as `None` and `?` are missing."""
        return np.asarray(~(self.declared_missing | self.text.isin(MISSING)))

    @cached_property
    def numerals(self) -> Numerals:
        return Numerals.of(self.text.values)

    @cached_property
    def booleans(self) -> Float[np.ndarray, " distinct"]:
        return np.select([self.text.isin(_TRUE), self.text.isin(_FALSE)], [1.0, 0.0], np.nan)

    def numbers(self, booleans: bool = False) -> Float[np.ndarray, " m"]:
        """NaN for a missing cell. With `booleans`, words for true and false count as 1 and 0."""
        was_percent = self.field is not None and self.field.percent
        if self.typed is not None and self.typed.dtype.kind != "M" and not was_percent:
            return self._typed_numbers(self.typed)
        numbers, percent = self.numerals.parse(self.decimal_mark), self.numerals.percent
        if self.duration_format:
            numbers = self._seconds(self.duration_format, numbers)
        if booleans:
            numbers = np.where(np.isnan(numbers), self.booleans, numbers)
        if percent.any() or was_percent:  # among 12% and 20%, a bare 15 does not mean 1500%
            self._refuse(~percent & (np.abs(numbers) > 1), "a percentage with a % sign")
        currencies = set(self.numerals.currencies())
        if self.field and self.field.currency:
            currencies.add(self.field.currency)
        if len(currencies) > 1:
            raise InputError(
                f"Column {self.name!r} of {self.sheet.source} mixes currencies "
                f"({', '.join(sorted(currencies))}), or differs from the training data. Use one."
            )
        self._refuse(~np.isfinite(numbers), "true or false" if booleans else "a number")
        return np.take(np.where(self.present, numbers, np.nan), self.text.codes)

    def _typed_numbers(self, column: pd.Series) -> Float[np.ndarray, " m"]:
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        numbers = np.array(column.to_numpy(dtype=np.float64, na_value=np.nan))
        if self.request.missing:
            numbers[~self.present[self.text.codes]] = np.nan
        if np.isinf(numbers).any():
            self._refuse(self.text.isin(("inf", "-inf")), "a finite number")
        return numbers

    @cached_property
    def decimal_mark(self) -> str:
        """`point` or `comma`. It matters only if a cell such as 1.234 is valid with both."""
        ambiguous = self.numerals.ambiguous & self.present
        if self.request.decimal or not ambiguous.any():
            return self.request.decimal or self.numerals.mark or "point"
        schema, saved = self.request.schema, self.field.decimal if self.field else None
        # A change to the delimiter that goes with the other mark suggests a different source.
        other_delimiter = ";" if saved == "point" else ","
        has_changed = schema and schema.delimiter != self.sheet.delimiter
        if schema and saved and not (has_changed and self.sheet.delimiter == other_delimiter):
            marks, fields = self.sheet.decimal_marks, schema.by_name
            agrees = all(fields[n].decimal in (None, marks[n]) for n in marks if n in fields)
            mark = saved if agrees else None
        else:
            mark = self._infer_decimal_mark(ambiguous, saved)
        if mark is None:
            raise InputError(
                f"{self._describe(ambiguous)} could have a decimal mark or a thousands "
                "separator. Pass --decimal point or --decimal comma."
            )
        return mark

    def _infer_decimal_mark(self, ambiguous: Array, saved: str | None) -> str | None:
        """Infers it from this column, or else from the other columns, or else the file type."""
        own = self.numerals.mark
        if (self.numerals.point != self.numerals.comma).sum() >= ambiguous.sum():
            return own
        marks = set(self.sheet.decimal_marks.values()) | ({own} if own else set())
        if len(marks) == 1:
            return marks.pop()
        if "comma" in (saved, own) or not self.sheet.assumed_marks:
            return None
        cells = self.numerals.bare.filter(ambiguous)
        return "point" if matches(cells, f"^[^.,]*[{self.sheet.assumed_marks}]").all() else None

    @cached_property
    def duration_format(self) -> DurationFormat | None:
        """The format saved in training, or else the one that the cells show."""
        if self.request.schema is not None:
            return self.field.duration if self.field else None
        if self.typed is not None:
            return "h:mm:ss" if self.typed.dtype.kind == "m" else None
        are_durations = durations.look_like_durations(self.text.values) & self.present
        # Among plain numbers, a single 4:35 is an invalid cell and does not set the format.
        if are_durations.any() and are_durations.sum() >= self.numerals.valid.sum():
            return durations.infer_format(self.text.values.filter(are_durations))
        return None

    def _seconds(self, column_format: DurationFormat, numbers: Array) -> Array:
        ambiguous = durations.are_ambiguous(self.text.values, column_format) & self.present
        if ambiguous.any():
            raise InputError(
                f"{self._describe(ambiguous)} could start with hours or with minutes. "
                f"Write it as {column_format}, like the rest of the data."
            )
        seconds = durations.to_seconds(self.text.values, column_format)
        # A model's unit is known to be seconds. In training, 5 next to 4:35 could be minutes.
        seconds = np.where(
            np.isnan(seconds) & (bool(self.field) | (numbers == 0)), numbers, seconds
        )
        self._refuse(np.isnan(seconds), "a duration or a time of day")
        return seconds

    def are_serial_dates(self) -> bool:
        are_serials = dates.look_like_serials(self.text.values)[self.present]
        return bool(len(are_serials) and are_serials.all())

    @cached_property
    def times(self) -> dates.Times:
        if self.typed is not None and self.typed.dtype.kind == "M":
            return dates.Times.of(self.typed)
        if self.are_serial_dates():
            return dates.Times.of(pd.Series(dates.from_serials(self.numbers())))
        self._refuse(dates.lack_century(self.text.values), "a date with its century")
        texts, offsets = dates.split_offsets(self.text.values)
        if self.field and self.field.clock is None:  # `parse_dates` then converts to UTC
            texts, offsets = self.text.values, np.zeros_like(offsets)
        local = dates.parse_dates(texts, self.date_order)
        self._refuse(np.isnat(local), "a date")
        local[~self.present], offsets[~self.present] = np.datetime64("NaT", "us"), np.nan
        return dates.Times(local[self.text.codes], offsets[self.text.codes])

    def local_times(self) -> Array:
        """The dates, in the local time of the training data."""
        clock = (self.field.clock or Clock(offsets=(0,))) if self.field else self.times.clock
        if len(clock.offsets) != 1 and (rows := self.times.has_new_offset(clock)).any():
            cell = np.arange(len(self.present)) == self.text.codes[rows.argmax()]
            raise InputError(
                f"{self._describe(cell)} cannot be converted to the local time of the training "
                f"data, which had {clock}. Write it in that local time, without an offset."
            )
        return self.times.to_local(clock)

    @cached_property
    def date_order(self) -> str | None:
        """From the option, from training or from the cells. None if no cell needs an order."""
        values = self.text.values
        if self.request.dates or not dates.needs_order(values).any():
            return self.request.dates
        inferred, ambiguous = dates.infer_order(values), dates.are_ambiguous(values)
        if not ambiguous.any():
            return inferred
        saved = self.field.dates if self.field else "by-file"
        if saved == "by-file":  # nearly every locale that writes 1.2.2024 puts the day first
            order = inferred or ("day-first" if dates.are_dotted(values) else None)
        else:
            order = None if saved and inferred and saved != inferred else saved or inferred
        if order is None:
            conflict = f" Training dates were {saved}, but others here are {inferred}."
            raise InputError(
                f"{self._describe(ambiguous)} could have the day or the month first."
                f"{conflict if inferred else ''} Pass --dates day-first or --dates month-first."
            )
        return order

    @property
    def are_numbers(self) -> bool:
        return bool(self.numerals.valid[self.present].all())

    @cached_property
    def spellings(self) -> list[str]:
        """Each distinct cell as a category name. Numbers are normalised: 2,50 becomes 2.50."""
        spellings: list[str] = self.text.values.to_pylist()
        numeric = self.field.numeric if self.field else self.are_numbers
        if not (numeric and matches(self.text.values, GROUPING).any()):
            return spellings
        digits = self.numerals.digits(self.decimal_mark).to_pylist()
        return [
            text if plain is None or "%" in text else re.sub(r"^(-?)0+(?=\d+\.)", r"\1", plain)
            for text, plain in zip(spellings, digits, strict=True)
        ]

    def categories(self, present: Array | None = None) -> pd.Categorical[Any]:
        """Spellings of one value become one category, named after the most common spelling."""
        present = ~self.declared_missing if present is None else present
        code_of_key: dict[str, int] = {}
        names: list[str] = []
        codes = np.full(len(present), -1)
        for index in np.argsort(-self.text.counts, kind="stable").tolist():
            if present[index] and (key := value_key(self.spellings[index])):
                codes[index] = code_of_key.setdefault(key, len(code_of_key))
                if len(code_of_key) > len(names):
                    names.append(normalize(self.spellings[index]))
        return pd.Categorical.from_codes(codes[self.text.codes], pd.Index(names, dtype=object))

    def as_field(self, kind: Kind) -> Field:
        """Records how these cells were read, so that a model can read new data alike."""
        if kind == "date":
            order = self.date_order if self.typed is None else None
            return Field(self.name, kind, dates=order, clock=self.times.clock)
        numeric = kind == "category" and self.are_numbers
        if kind != "number" and not numeric:
            return Field(self.name, kind)
        percent = self.typed is None and bool(self.numerals.percent.any())
        field = Field(self.name, kind, self._mark_to_save(), percent=percent, numeric=numeric)
        if numeric:
            return field
        currency = min(self.numerals.currencies(), default=None) if self.typed is None else None
        return replace(field, currency=currency, duration=self.duration_format)

    def _mark_to_save(self) -> str | None:
        if self.request.decimal or self.typed is not None:
            return self.request.decimal or "point"
        if self.numerals.mark or (self.numerals.ambiguous & self.present).any():
            return self.decimal_mark
        marks = set(self.sheet.decimal_marks.values())
        if len(marks) == 1:
            return marks.pop()
        return "point" if self.sheet.assumed_marks else None

    def warnings(self, field: Field) -> Iterator[Advice]:
        """Reports what had to be assumed in order to read these cells as `field`."""
        column, clock = f"Column {self.name!r} of {self.sheet.source}", field.clock
        is_parsed_number = field.kind == "number" and self.typed is None
        if is_parsed_number and not field.percent and self.numerals.percent.any():
            message = "has percentages, but the training data had none. 12% is read as 0.12."
            yield Advice("percent", f"{column} {message}")
        if clock is None or clock.zone or not clock.has_time:
            return
        times = self.times
        if clock.offsets == (0,):
            rows = ~times.has_offset & ~np.isnat(times.local)
            assumption = "without an offset, assumed to be in UTC like the training data"
        elif len(clock.offsets) > 2:
            rows, assumption = times.offsets == 0, "in UTC among other offsets, used as local time"
        else:
            rows = times.has_new_offset(clock)
            assumption = f"at another offset, converted to {clock} regardless of daylight saving"
        if count := int(rows.sum()):
            yield Advice("time-zone", f"{column} has {counted(count, 'time')} {assumption}.")

    def _refuse(self, invalid: Bool[np.ndarray, " distinct"], expected: str) -> None:
        """Raises an error if any cell that has a value is marked as invalid."""
        invalid = invalid & self.present
        if not invalid.any():
            return
        row, count = int(invalid[self.text.codes].argmax()), int(self.text.counts[invalid].sum())
        others = f", nor are {count - 1:,} more of its cells" if count > 1 else ""
        if self.numerals.valid[self.text.codes[row]] and expected == "a number":
            expected = "a finite number with the same decimal mark as the others"
        hint = "" if self.request.schema else " If the column holds codes, name it in --categories."
        raise InputError(
            f"{self._describe(invalid)} is not {expected}{others}. Correct it, or pass --missing "
            f"{self.text.cell(row)[:60]!r} if it marks a missing value.{hint}"
        )

    def _describe(self, marked: Bool[np.ndarray, " distinct"]) -> str:
        """The location and text of the first marked cell."""
        row = int(marked[self.text.codes].argmax())
        return f"{self.sheet.locate(row)}: {self.text.cell(row)[:60]!r} in column {self.name!r}"
