"""Parses one column as numbers, booleans, dates or categories. An invalid cell is an error."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float

from zoo.data.dataset import Array, as_floats
from zoo.data.matching import FALSE_WORDS, MISSING, TRUE_WORDS, normalize, value_key
from zoo.data.readers.tables import times
from zoo.data.readers.tables.numbers import SEPARATORS, BoolMask, Numerals, matches
from zoo.data.readers.tables.sheet import Sheet, TextColumn
from zoo.data.schema import Clock, ColumnKind, DurationFormat, Field
from zoo.errors import Advice, InputError, counted


class Cells:
    """One column of a sheet. Its masks have one entry per distinct cell, as in `TextColumn`.

    Attributes:
        column: The unparsed column.
        typed: The same column if its source already stores numbers or dates, and otherwise None.
        saved: How the column was read in training, or None if this is the training data.
    """

    def __init__(self, sheet: Sheet, index: int) -> None:
        self.sheet, self.index, self.request = sheet, index, sheet.request
        self.name, self.column = sheet.names[index], sheet.columns[index]
        series = self.column if isinstance(self.column, pd.Series) else None
        self.typed = series if series is not None and series.dtype.kind in "biufmM" else None
        self.saved = self.request.schema.by_name.get(self.name) if self.request.schema else None

    @cached_property
    def text(self) -> TextColumn:
        column = self.column
        return column if isinstance(column, TextColumn) else TextColumn.from_series(column)

    @property
    def numerals(self) -> Numerals:
        return self.text.numerals

    @cached_property
    def declared_missing(self) -> BoolMask:
        """Cells that are empty or named by --missing. Numbers match by value: -999 is -999.0."""
        missing = self.text.isin("", *self.request.missing)
        markers = Numerals(pa.array([word.strip() for word in self.request.missing], pa.string()))
        if markers.valid.any():
            mark = self.request.decimal or (self.saved.decimal if self.saved else None)
            missing |= np.isin(self.numerals.parse_leniently(mark), markers.parse_leniently(mark))
        return missing

    @cached_property
    def present(self) -> BoolMask:
        """Cells with a value. Except in a category, words such as `None` and `?` are missing."""
        return np.asarray(~(self.declared_missing | self.text.isin(*MISSING)))

    @property
    def all_numbers(self) -> bool:
        return bool(self.numerals.valid[self.present].all())

    @property
    def all_serial_dates(self) -> bool:
        """Whether the cells could be a spreadsheet's day counts, for the years 1927 to 2064."""
        is_serial = self.text.matches(r"^[1-5]\d{4}([.,]\d+)?$")[self.present]
        return bool(len(is_serial) and is_serial.all())

    @property
    def is_declared_category(self) -> bool:
        return self.index in map(self.sheet.find, self.request.categories)

    def strings(self) -> Array:
        """The text of each row."""
        return np.take(np.array(self.text.values.to_pylist(), dtype=object), self.text.codes)

    def parse(self, kind: ColumnKind) -> "Array | pd.Categorical[Any]":
        if kind == "category":
            return self.categories(~self.declared_missing)
        return self.local_times() if kind == "date" else self.numbers(booleans=kind == "boolean")

    # Numbers

    def numbers(self, booleans: bool = False) -> Float[np.ndarray, " m"]:
        """Missing cells are NaN. With `booleans`, words for true and false count as 1 and 0."""
        was_percent = self.saved is not None and self.saved.percent
        if self.typed is not None and self.typed.dtype.kind != "M" and not was_percent:
            return self._typed_numbers(self.typed)
        numbers, percent = self.numerals.parse(self.decimal_mark), self.numerals.percent
        if self.duration_format:
            numbers = self._seconds(self.duration_format, numbers)
        if booleans:
            numbers[self.text.isin(*TRUE_WORDS)], numbers[self.text.isin(*FALSE_WORDS)] = 1, 0
        if percent.any() or was_percent:  # among 12% and 20%, a bare 15 does not mean 1500%
            self._reject(~percent & (np.abs(numbers) > 1), "a percentage with a % sign")
        currencies = self.numerals.currencies()
        if self.saved and self.saved.currency:
            currencies.add(self.saved.currency)
        if len(currencies) > 1:
            raise InputError(
                f"Column {self.name!r} of {self.sheet.source} mixes currencies "
                f"({', '.join(sorted(currencies))}), or differs from the training data. Use one."
            )
        self._reject(~np.isfinite(numbers), "true or false" if booleans else "a number")
        return np.take(np.where(self.present, numbers, np.nan), self.text.codes)

    def _typed_numbers(self, column: pd.Series) -> Float[np.ndarray, " m"]:
        is_duration = column.dtype.kind == "m"
        numbers = as_floats(column.dt.total_seconds() if is_duration else column).copy()
        if self.request.missing:
            numbers[~self.present[self.text.codes]] = np.nan
        if np.isinf(numbers).any():
            self._reject(self.text.isin("inf", "-inf"), "a finite number")
        return numbers

    @cached_property
    def decimal_mark(self) -> str:
        """`point` or `comma`. It matters only if a cell such as 1.234 is valid with both."""
        ambiguous = self.numerals.ambiguous & self.present
        if self.request.decimal or not ambiguous.any():
            return self.request.decimal or self.numerals.majority_mark or "point"
        if mark := self._infer_decimal_mark(ambiguous):
            return mark
        raise InputError(
            f"{self._describe(ambiguous)} could have a decimal mark or a thousands separator. "
            "Pass --decimal point or --decimal comma."
        )

    def _infer_decimal_mark(self, ambiguous: BoolMask) -> str | None:
        """Tries the training data, this column, the other columns and then the type of file."""
        sheet, schema, numerals = self.sheet, self.request.schema, self.numerals
        saved_mark = self.saved.decimal if self.saved else None
        # A change to the delimiter that goes with the other mark suggests a different source.
        other_delimiter = ";" if saved_mark == "point" else ","
        is_other_source = schema and sheet.delimiter == other_delimiter != schema.delimiter
        if schema and saved_mark and not is_other_source:
            marks, fields = sheet.decimal_marks, schema.by_name
            agrees = all(fields[n].decimal in (None, marks[n]) for n in marks if n in fields)
            return saved_mark if agrees else None
        if (numerals.fits_point != numerals.fits_comma).sum() >= ambiguous.sum():
            return numerals.majority_mark
        marks_in_file = {*sheet.decimal_marks.values(), numerals.majority_mark} - {None}
        if len(marks_in_file) == 1:
            return marks_in_file.pop()
        if "comma" in (saved_mark, numerals.majority_mark) or not sheet.point_separators:
            return None
        implies_point = matches(numerals.cleaned, f"^[^.,]*[{sheet.point_separators}]")
        return "point" if implies_point[ambiguous].all() else None

    # Durations and dates

    @cached_property
    def duration_format(self) -> DurationFormat | None:
        """The format saved in training, or else the one that the cells show."""
        if self.request.schema is not None:
            return self.saved.duration if self.saved else None
        if self.typed is not None:
            return "h:mm:ss" if self.typed.dtype.kind == "m" else None
        is_duration = self.text.matches(times.DURATION) & self.present
        # Among plain numbers, a single 4:35 is an invalid cell and does not set the format.
        if is_duration.any() and is_duration.sum() >= self.numerals.valid.sum():
            return times.infer_duration_format(self.text.values.filter(is_duration))
        return None

    def _seconds(self, duration_format: DurationFormat, numbers: Array) -> Array:
        ambiguous = times.ambiguous_durations(self.text.values, duration_format) & self.present
        if ambiguous.any():
            raise InputError(
                f"{self._describe(ambiguous)} could start with hours or with minutes. "
                f"Write it as {duration_format}, like the rest of the data."
            )
        seconds = times.parse_durations(self.text.values, duration_format)
        # A model's unit is known to be seconds. In training, 5 next to 4:35 could be minutes.
        is_plain = np.isnan(seconds) if self.saved else numbers == 0
        seconds[is_plain] = numbers[is_plain]
        self._reject(np.isnan(seconds), "a duration or a time of day")
        return seconds

    @cached_property
    def written_times(self) -> times.Times:
        if self.typed is not None and self.typed.dtype.kind == "M":
            return times.Times.from_datetimes(self.typed)
        if self.all_serial_dates:
            day_zero = np.datetime64("1899-12-30", "us")
            return times.Times.from_datetimes(times.add_seconds(day_zero, 86_400 * self.numbers()))
        self._reject(self.text.matches(times.UNKNOWN_CENTURY), "a date with its century")
        texts, offsets = times.split_offsets(self.text.values)
        if self.saved and self.saved.clock is None:  # `parse_dates` then converts to UTC
            texts, offsets = self.text.values, np.zeros_like(offsets)
        local = times.parse_dates(texts, self.date_order)
        self._reject(np.isnat(local), "a date")
        local[~self.present], offsets[~self.present] = np.datetime64("NaT", "us"), np.nan
        return times.Times(local[self.text.codes], offsets[self.text.codes])

    def local_times(self) -> Array:
        """The dates, in the local time of the training data."""
        written = self.written_times
        clock = (self.saved.clock or Clock(offsets=(0,))) if self.saved else written.clock
        if len(clock.offsets) != 1 and (rows := written.has_new_offset(clock)).any():
            cell = np.arange(len(self.present)) == self.text.codes[rows.argmax()]
            raise InputError(
                f"{self._describe(cell)} cannot be converted to the local time of the training "
                f"data, which had {clock}. Write it in that local time, without an offset."
            )
        return written.to_local(clock)

    @cached_property
    def date_order(self) -> str | None:
        """From the option, from training or from the cells. None if no cell needs an order."""
        if self.request.dates:
            return self.request.dates
        inferred, ambiguous = times.infer_date_order(self.text.values)
        if not ambiguous.any():
            return inferred
        saved = self.saved.dates if self.saved else "by-file"
        if saved == "by-file":  # nearly every locale that writes 1.2.2024 puts the day first
            all_dotted = self.text.matches(r"^\d+\.")[self.text.matches(times.YEAR_LAST)].all()
            saved = inferred or ("day-first" if all_dotted else None)
        if len(orders := {saved, inferred} - {None}) == 1:
            return orders.pop()
        conflict = f" Training dates were {saved}, but others here are {inferred}."
        raise InputError(
            f"{self._describe(ambiguous)} could have the day or the month first."
            f"{conflict if inferred else ''} Pass --dates day-first or --dates month-first."
        )

    # Categories

    @cached_property
    def category_names(self) -> list[str]:
        """Each distinct cell as a category name. Numbers are normalised: 2,50 becomes 2.50."""
        names: list[str] = self.text.values.to_pylist()
        is_numeric = self.saved.numeric if self.saved else self.all_numbers
        if not (is_numeric and self.text.matches(SEPARATORS).any()):
            return names
        numbers = self.numerals.plain(self.decimal_mark).to_pylist()
        return [
            name if number is None or "%" in name else re.sub(r"^(-?)0+(?=\d+\.)", r"\1", number)
            for name, number in zip(names, numbers, strict=True)
        ]

    def categories(self, present: BoolMask) -> "pd.Categorical[Any]":
        """Spellings of one value become one category, named after the most common spelling."""
        code_of_key: dict[str, int] = {}
        names: list[str] = []
        codes = np.full(len(present), -1)
        for index in np.argsort(-self.text.counts, kind="stable").tolist():
            if present[index] and (key := value_key(self.category_names[index])):
                codes[index] = code_of_key.setdefault(key, len(code_of_key))
                if len(code_of_key) > len(names):
                    names.append(normalize(self.category_names[index]))
        return pd.Categorical.from_codes(codes[self.text.codes], pd.Index(names, dtype=object))

    # What is saved and reported

    def to_field(self, kind: ColumnKind) -> Field:
        """Records how these cells were read, so that a model can read new data in the same way."""
        is_text = self.typed is None
        if kind == "date":
            order = self.date_order if is_text else None
            return Field(self.name, kind, dates=order, clock=self.written_times.clock)
        if kind == "boolean" or (kind == "category" and not self.all_numbers):
            return Field(self.name, kind)
        mark, percent = self._mark_to_save(), is_text and bool(self.numerals.percent.any())
        if kind == "category":
            return Field(self.name, kind, mark, percent=percent, numeric=True)
        currency = min(self.numerals.currencies(), default=None) if is_text else None
        duration = self.duration_format
        return Field(self.name, kind, mark, percent=percent, currency=currency, duration=duration)

    def _mark_to_save(self) -> str | None:
        if self.request.decimal or self.typed is not None:
            return self.request.decimal or "point"
        if self.numerals.majority_mark or (self.numerals.ambiguous & self.present).any():
            return self.decimal_mark
        if len(marks_in_file := set(self.sheet.decimal_marks.values())) == 1:
            return marks_in_file.pop()
        return "point" if self.sheet.point_separators else None

    def warnings(self, field: Field) -> Iterator[Advice]:
        """Reports what had to be assumed in order to read these cells as `field`."""
        column, clock = f"Column {self.name!r} of {self.sheet.source}", field.clock
        is_parsed_number = field.kind == "number" and self.typed is None
        if is_parsed_number and not field.percent and self.numerals.percent.any():
            message = "has percentages, but the training data had none. 12% is read as 0.12."
            yield Advice("percent", f"{column} {message}")
        if clock is None or clock.zone or not clock.has_time:
            return
        written = self.written_times
        if clock.offsets == (0,):
            rows = ~written.has_offset & ~np.isnat(written.local)
            assumption = "without an offset, assumed to be in UTC like the training data"
        elif len(clock.offsets) > 2:
            rows = written.offsets == 0
            assumption = "in UTC among other offsets, used as local time"
        else:
            rows = written.has_new_offset(clock)
            assumption = f"at another offset, converted to {clock} regardless of daylight saving"
        if count := int(rows.sum()):
            yield Advice("time-zone", f"{column} has {counted(count, 'time')} {assumption}.")

    def _reject(self, invalid: BoolMask, expected: str) -> None:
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

    def _describe(self, marked: BoolMask) -> str:
        """The location and text of the first marked cell."""
        row = int(marked[self.text.codes].argmax())
        return f"{self.sheet.locate(row)}: {self.text.cell(row)[:60]!r} in column {self.name!r}"


def find_cells(sheet: Sheet, name: str) -> Cells:
    return Cells(sheet, sheet.find(name))
