"""Parses formatted numbers: 1,234.5, 1.234,5, 1 234, $12, (12), 12%."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

GROUPING = "[ \u00a0\u2009\u202f,.'’]"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR|RM|Rs\\.?|kr\\.?"
_CURRENCY = rf"(?:US|CA|AU|NZ|HK|MX|[ACRS])?[$£¥€₹₩₽₺₪₫₱₦฿￥]|{_CODES}|zł|Kč|円|元"
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_PLAIN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
# Substitutions, in order, that leave only a number's sign, digits and separators.
_CLEANUPS = (
    ("[\u00a0\u2009\u202f]", " "),
    ("[−–]", "-"),
    (rf"^([-+(]?) *(?:{_CURRENCY}) *", r"\1"),
    (rf" *(?:{_CURRENCY}|%)(\)?)$", r"\1"),
    (r"^\( *([0-9.,][^()]*?) *\)$", r"-\1"),
    (r"^([0-9][0-9., ]*)-$", r"-\1"),
    (r"^([-+]) +", r"\1"),
)


def _grammar(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{thousands}][0-9]{{3}})+|(?:[ '’][0-9]{{3}})+)"
    lakhs = rf"[1-9][0-9]?(?:[{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"
    whole = f"[0-9]+|{grouped}|{lakhs}" if thousands == "," else f"[0-9]+|{grouped}"
    return rf"^[+-]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


_POINT, _COMMA = _grammar(".", ","), _grammar(",", ".")


def matches(values: pa.Array, pattern: str) -> Bool[np.ndarray, " n"]:
    return np.asarray(pc.match_substring_regex(values, pattern))


def is_number(cell: str) -> bool:
    """For single cells; `Numerals` does the same for a whole column at once."""
    bare = cell.strip()
    if re.match(_PLAIN, bare):
        return True
    for pattern, replacement in _CLEANUPS if len(bare) < 64 else ():
        bare = re.sub(pattern, replacement, bare)
    return bool(re.match(_POINT, bare) or re.match(_COMMA, bare))


@dataclass(frozen=True)
class Numerals:
    """Cells of text, and which of them are numbers under each decimal mark."""

    written: pa.Array
    bare: pa.Array
    point: Bool[np.ndarray, " n"]
    comma: Bool[np.ndarray, " n"]

    @classmethod
    def of(cls, written: pa.Array) -> Numerals:
        bare = written
        point = matches(bare, _POINT)
        if matches(written.filter(~point), "[0-9]").any():
            for pattern, replacement in _CLEANUPS:
                bare = pc.replace_substring_regex(bare, pattern, replacement)
            point = matches(bare, _POINT)
        return cls(written, bare, point, matches(bare, _COMMA))

    @property
    def valid(self) -> Bool[np.ndarray, " n"]:
        return np.asarray(self.point | self.comma)

    @property
    def ambiguous(self) -> Bool[np.ndarray, " n"]:
        """Like 1.234 and 1,234, which are a thousand times larger under the other mark."""
        both = self.point & self.comma
        both[both] = matches(self.bare.filter(both), "[.,]")
        return np.asarray(both)

    @property
    def mark(self) -> str | None:
        """The decimal mark of most of the unambiguous cells."""
        majority = int(self.point.sum()) - int(self.comma.sum())
        return None if (self.point == self.comma).all() else "point" if majority >= 0 else "comma"

    @property
    def percent(self) -> Bool[np.ndarray, " n"]:
        return np.asarray(self.valid & matches(self.written, "%"))

    def currencies(self) -> list[str]:
        if self.bare is self.written:
            return []
        extracted = pc.extract_regex(self.written.filter(self.valid), f"(?P<sign>{_CURRENCY})")
        signs = pc.unique(pc.struct_field(extracted, "sign").drop_null()).to_pylist()
        return sorted({_SYMBOLS.get(sign, sign) for sign in signs})

    def digits(self, mark: str) -> pa.Array:
        """Each number in the plain style, as -1234.50; null if it is invalid with this mark."""
        digits = pc.if_else(self.point if mark == "point" else self.comma, self.bare, None)
        if matches(self.bare, "[^0-9.eE-]" if mark == "point" else "[^0-9eE-]").any():
            grouping = "," if mark == "point" else "."
            digits = pc.replace_substring_regex(digits, f"[{grouping} '’+]", "")
            digits = pc.replace_substring(digits, ",", ".")
        return digits

    def parse(self, mark: str) -> Float[np.ndarray, " n"]:
        """NaN where a cell is not a number with this decimal mark."""
        numbers = np.array(pc.cast(self.digits(mark), pa.float64()).fill_null(np.nan))
        numbers[self.percent] /= 100
        return numbers

    def parse_each(self, mark: str | None) -> Float[np.ndarray, " n"]:
        """Parses each cell with the decimal mark that fits it, or with `mark` if both fit."""
        first, second = ("comma", "point") if (mark or self.mark) == "comma" else ("point", "comma")
        numbers = self.parse(first)
        return np.where(np.isnan(numbers), self.parse(second), numbers)
