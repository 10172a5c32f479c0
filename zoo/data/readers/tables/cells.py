"""One column's cells as numbers, truths, dates or categories. A cell that is none is an error."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float

from zoo.data.dataset import Array
from zoo.data.matching import MISSING, TRUTH, TRUTH_LETTERS, tidy, value_key
from zoo.data.readers.request import Request
from zoo.data.readers.tables.dates import (
    are_dotted,
    from_serials,
    lack_century,
    look_like_serials,
    needs_order,
    parse_dates,
    reads_two_ways,
    shown_order,
)
from zoo.data.readers.tables.durations import Durations, format_of_seconds, look_like_durations
from zoo.data.readers.tables.numbers import GROUPING, Numerals, matches
from zoo.data.readers.tables.sheet import Sheet, Text, as_text
from zoo.data.readers.tables.zones import Times, split_offsets
from zoo.data.schema import Clock, DurationFormat, Field, Kind
from zoo.errors import Advice, InputError, counted

Categories: TypeAlias = "pd.Categorical[Any]"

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
    def field(self) -> Field | None:
        """How training read this column, if the data is for a model."""
        return self.request.schema.by_name.get(self.name) if self.request.schema else None

    @cached_property
    def declared_missing(self) -> Bool[np.ndarray, " distinct"]:
        """Empty, or named by --missing. A number counts by its value: -999 is also -999.0."""
        declared = self.text.among(("", *self.request.missing))
        words = Numerals.of(pa.array([word.strip() for word in self.request.missing], pa.string()))
        if words.either.any():
            mark = self.request.decimal or self._saved_mark
            declared |= np.isin(self.numerals.parse_each(mark), words.parse_each(mark))
        return declared

    @cached_property
    def present(self) -> Bool[np.ndarray, " distinct"]:
        """Among numbers, truths or dates, a word such as `None` or `?` can only mean no value."""
        return np.asarray(~(self.declared_missing | self.text.among(MISSING)))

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
        if self.duration_format:
            numbers = self._seconds(self.duration_format, numbers)
        if truths:
            numbers = np.where(np.isnan(numbers), self.truths, numbers)
        self._refuse_other_units(numbers)
        self.refuse(self.present & ~np.isfinite(numbers), "true or false" if truths else "a number")
        return np.take(np.where(self.present, numbers, np.nan), self.text.codes)

    def _refuse_other_units(self, numbers: Float[np.ndarray, " distinct"]) -> None:
        percent = self.numerals.percent
        if percent.any() or self._was_percent:  # among 12% and 20%, 15 is not 1500%
            self.refuse(self.present & ~percent & (np.abs(numbers) > 1), "a percentage with its %")
        currencies = self.numerals.currencies()
        if len(currencies) > 1:
            raise InputError(
                f"Column {self.name!r} of {self.sheet.source} mixes currencies "
                f"({', '.join(currencies)}). Convert them to one."
            )
        if currencies and self.field and self.field.currency not in (None, *currencies):
            raise InputError(
                f"Column {self.name!r} of {self.sheet.source} is in {currencies[0]}, and the "
                f"training data was in {self.field.currency}. Convert it."
            )

    @cached_property
    def duration_format(self) -> DurationFormat | None:
        """For a column that is read as numbers: as in training, or as all its cells show."""
        if self.request.schema is not None:
            return self.field.duration if self.field else None
        if self.typed is not None:
            return format_of_seconds(self.numbers()) if self.typed.dtype.kind == "m" else None
        written = look_like_durations(self.text.values) & self.present
        if not written.any():
            return None
        durations = Durations.of(self.text.values.filter(written))
        # Among plain numbers, a stray 4:35 is the cell to report. See `_seconds` for fractions.
        if durations.has_fractions or written.sum() >= self.numerals.either.sum():
            return durations.infer_format()
        return None

    def _seconds(
        self, written_as: DurationFormat, plain: Float[np.ndarray, " distinct"]
    ) -> Float[np.ndarray, " distinct"]:
        durations = Durations.of(self.text.values)
        if (unclear := durations.ambiguous(written_as) & self.present).any():
            raise InputError(
                f"{self._cell(int(unclear.argmax()))} could start with hours or with minutes. "
                f"Write it as {written_as}, like the {'training data' if self.field else 'others'}."
            )
        # In training, 5 beside 4:35 could be minutes, but 58.3 beside 1:02.4 is a stopwatch's.
        in_seconds = (plain == 0) | (durations.has_fractions & (np.abs(plain) < 60))
        seconds = np.where(in_seconds | bool(self.field), plain, np.nan)
        seconds = np.where(durations.valid, durations.seconds(written_as), seconds)
        self.refuse(self.present & np.isnan(seconds), "a duration or a time of day")
        return seconds

    def are_serial_dates(self) -> bool:
        return bool(self.present.any() and look_like_serials(self.text.values)[self.present].all())

    @cached_property
    def times(self) -> Times:
        if self.typed is not None and self.typed.dtype.kind == "M":
            return Times.of(self.typed)
        if self.are_serial_dates():
            return Times.of(pd.Series(from_serials(self.numbers())))
        self.refuse(self.present & lack_century(self.text.values), "a date with its century")
        texts, offsets = split_offsets(self.text.values)
        if self.field and self.field.clock is None:  # formats 1 and 2 let pandas convert to UTC
            texts, offsets = self.text.values, np.zeros_like(offsets)
        local = parse_dates(texts, self.date_order)
        self.refuse(self.present & np.isnat(local), "a date")
        local[~self.present], offsets[~self.present] = np.datetime64("NaT"), np.nan
        return Times(local[self.text.codes], offsets[self.text.codes])

    def dates(self) -> Array:
        """In the local time of the training data."""
        clock = self.field.clock if self.field else self.times.clock
        if clock is None:
            return self.times.on(Clock(offsets=(0,)))
        if (unclear := self.times.ambiguous(clock)).any():
            raise InputError(
                f"{self._cell(self.text.codes[unclear.argmax()])} cannot be converted to the "
                f"local time of the training data, whose times had {clock}. Write it in that "
                "local time, with no offset."
            )
        return self.times.on(clock)

    def assumptions(self) -> Iterator[Advice]:
        """What had to be assumed about new cells that are written unlike the training data."""
        assert self.field
        column = f"Column {self.name!r} of {self.sheet.source}"
        is_written_number = self.field.kind == "number" and self.typed is None
        if is_written_number and not self.field.percent and self.numerals.percent.any():
            message = "has percentages, and the training data had none. 12% is read as 0.12."
            yield Advice("percent", f"{column} {message}")
        if (clock := self.field.clock) is None:
            return
        if count := int(self.times.assumed_utc(clock).sum()):
            message = "with no offset, taken to be in UTC like the training data."
            yield Advice("time-zone", f"{column} has {counted(count, 'time')} {message}")
        if count := int(self.times.daylight_saving(clock).sum()):
            message = f"with an offset an hour from training's {clock}, taken for daylight saving."
            yield Advice("time-zone", f"{column} has {counted(count, 'time')} {message}")

    @cached_property
    def date_order(self) -> str | None:
        """By the option, or as in training, or as the cells show. None if no cell needs one."""
        values = self.text.values
        if self.request.dates or not needs_order(values).any():
            return self.request.dates
        shown, unclear = shown_order(values), reads_two_ways(values)
        if not unclear.any():
            return shown
        saved = self.field.dates if self.field else "by-file"
        if saved == "by-file":  # those who write 1.2.2024 nearly all put the day first
            order = shown or ("day-first" if are_dotted(values) else None)
        else:
            order = None if saved and shown and saved != shown else saved or shown
        if order is None:
            conflict = f" Training's dates were {saved}, and others here are {shown}." * bool(shown)
            raise InputError(
                f"{self._cell(int(unclear.argmax()))} could have its day or its month first."
                f"{conflict} Give --dates day-first or --dates month-first."
            )
        return order

    @cached_property
    def spellings(self) -> list[str]:
        """Each distinct cell as a category. Numbers lose their file's style: 2,50 is 2.50."""
        spellings: list[str] = self.text.values.to_pylist()
        numeric = self.field.numeric if self.field else self.are_numbers
        if not (numeric and matches(self.text.values, GROUPING).any()):
            return spellings
        digits = self.numerals.digits(self.decimal_mark).to_pylist()
        return [
            text if plain is None or "%" in text else re.sub(r"^(-?)0+(?=\d+\.)", r"\1", plain)
            for text, plain in zip(spellings, digits, strict=True)
        ]

    @property
    def are_numbers(self) -> bool:
        return bool(self.numerals.either[self.present].all())

    def categories(self, present: Bool[np.ndarray, " distinct"] | None = None) -> Categories:
        """Spellings of one value become one category, under the commonest of them."""
        present = ~self.declared_missing if present is None else present
        places: dict[str, int] = {}
        names: list[str] = []
        codes = np.full(len(present), -1)
        for index in np.argsort(-self.text.counts, kind="stable").tolist():
            if present[index] and (key := value_key(self.spellings[index])):
                codes[index] = places.setdefault(key, len(places))
                if len(places) > len(names):
                    names.append(tidy(self.spellings[index]))
        return pd.Categorical.from_codes(codes[self.text.codes], pd.Index(names, dtype=object))

    def as_field(self, kind: Kind) -> Field:
        """The record of how these cells were read, for a model to keep."""
        if kind == "date":
            order = self.date_order if self.typed is None else None
            return Field(self.name, kind, dates=order, clock=self.times.clock)
        numeric = kind == "category" and self.are_numbers
        if kind != "number" and not numeric:
            return Field(self.name, kind)
        percent = self.typed is None and bool(self.numerals.percent.any())
        if numeric:
            return Field(self.name, kind, self._mark_to_keep, percent=percent, numeric=True)
        currencies = self.numerals.currencies() if self.typed is None else []
        return Field(
            self.name,
            kind,
            self._mark_to_keep,
            percent=percent,
            currency=currencies[0] if currencies else None,
            duration=self.duration_format,
        )

    @property
    def _mark_to_keep(self) -> str | None:
        if self.request.decimal or self.typed is not None:
            return self.request.decimal or "point"
        if self.numerals.mark or (self.numerals.ambiguous & self.present).any():
            return self.decimal_mark
        marks = set(self.sheet.decimal_marks.values())
        if len(marks) == 1:
            return marks.pop()
        return "point" if self.sheet.read_as_point else None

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
            f"{self._shown(stray)} if it means no value.{declare * (self.request.schema is None)}"
        )

    @property
    def _was_percent(self) -> bool:
        return self.field is not None and self.field.percent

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
        """It matters only where a cell such as 1.234 could be read with either."""
        unclear = self.numerals.ambiguous & self.present
        if self.request.decimal or not unclear.any():
            return self.request.decimal or self.numerals.mark or "point"
        saved = self._saved_mark
        if saved and self._is_styled_like_training(saved):
            mark = None if self._contradicts_training else saved
        else:
            mark = self._mark_shown(unclear, saved)
        if mark is None:
            raise InputError(
                f"{self._cell(int(unclear.argmax()))} could have a decimal mark or a thousands "
                "separator. Give --decimal point or --decimal comma."
            )
        return mark

    @property
    def _saved_mark(self) -> str | None:
        return self.field.decimal if self.field else None

    def _is_styled_like_training(self, saved: str) -> bool:
        """A change to the delimiter that goes with the other mark tells of another source."""
        assert self.request.schema
        other = ";" if saved == "point" else ","
        return self.sheet.delimiter != other or self.request.schema.delimiter == other

    @property
    def _contradicts_training(self) -> bool:
        assert self.request.schema
        fields = self.request.schema.by_name
        shown = self.sheet.decimal_marks.items()
        return any(
            fields[name].decimal not in (None, mark) for name, mark in shown if name in fields
        )

    def _mark_shown(self, unclear: Bool[np.ndarray, " distinct"], saved: str | None) -> str | None:
        """By the column's own cells, or else the other columns, or the kind of file."""
        own = self.numerals.mark
        if (self.numerals.point != self.numerals.comma).sum() >= unclear.sum():
            return own
        marks = set(self.sheet.decimal_marks.values()) | ({own} if own else set())
        if len(marks) == 1:
            return marks.pop()
        lone = "" if saved == "comma" else self.sheet.read_as_point
        assumed = matches(self.numerals.bare.filter(unclear), f"^[^.,]*[{lone}]" if lone else "^$")
        return "point" if own != "comma" and assumed.all() else None

    def _cell(self, value: int) -> str:
        row = int((self.text.codes == value).argmax())
        return f"{self.sheet.where(row)}: {self._shown(value)} in column {self.name!r}"

    def _shown(self, value: int) -> str:
        return repr(self.text.values[value].as_py()[:60])
