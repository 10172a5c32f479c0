"""Parses formatted numbers, such as 1,234.5, 1.234,5, 1 234, $12, (12) and 12%."""

import re
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

BoolMask: TypeAlias = Bool[np.ndarray, " n"]

SEPARATORS = "[ \u00a0\u2009\u202f,.'’]"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR|RM|Rs\\.?|kr\\.?"
_CURRENCY = rf"(?:US|CA|AU|NZ|HK|MX|[ACRS])?[$£¥€₹₩₽₺₪₫₱₦฿￥]|{_CODES}|zł|Kč|円|元"
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
# Applied in order, these substitutions leave only a number's sign, digits and separators.
_CLEANUPS = (
    ("[\u00a0\u2009\u202f]", " "),
    ("[−–]", "-"),
    (rf"^([-+(]?) *(?:{_CURRENCY}) *", r"\1"),
    (rf" *(?:{_CURRENCY}|%)(\)?)$", r"\1"),
    (r"^\( *([0-9.,][^()]*?) *\)$", r"-\1"),
    (r"^([0-9][0-9., ]*)-$", r"-\1"),
    (r"^([-+]) +", r"\1"),
)


def _number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:[{thousands}][0-9]{{3}})+|(?:[ '’][0-9]{{3}})+)"
    indian = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # as in 12,34,567
    integer = f"[0-9]+|{grouped}|{indian}" if thousands == "," else f"[0-9]+|{grouped}"
    return rf"^[+-]?(?:(?:{integer})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


_WITH_POINT, _WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")


def matches(cells: pa.Array, pattern: str) -> BoolMask:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def is_number(cell: str) -> bool:
    """Tests a single cell. `Numerals` tests a whole column at once."""
    text = cell.strip()
    if len(text) < 64 and not re.match(_WITH_POINT, text):  # the cleanups are slow on long text
        for pattern, replacement in _CLEANUPS:
            text = re.sub(pattern, replacement, text)
    return bool(re.match(_WITH_POINT, text) or re.match(_WITH_COMMA, text))


class Numerals:
    """Cells of text, and which of them are numbers with a decimal point or a decimal comma."""

    def __init__(self, cells: pa.Array) -> None:
        self.cells = self.cleaned = cells
        self.fits_point = matches(cells, _WITH_POINT)
        if matches(cells.filter(~self.fits_point), "[0-9]").any():
            for pattern, replacement in _CLEANUPS:
                self.cleaned = pc.replace_substring_regex(self.cleaned, pattern, replacement)
            self.fits_point = matches(self.cleaned, _WITH_POINT)
        self.fits_comma = matches(self.cleaned, _WITH_COMMA)
        self.valid: BoolMask = self.fits_point | self.fits_comma
        self.percent: BoolMask = self.valid & matches(cells, "%")

    @property
    def ambiguous(self) -> BoolMask:
        """Cells like 1.234 and 1,234, whose value depends on the decimal mark."""
        fits_both: BoolMask = self.fits_point & self.fits_comma
        fits_both[fits_both] = matches(self.cleaned.filter(fits_both), "[.,]")
        return fits_both

    @property
    def majority_mark(self) -> str | None:
        """The decimal mark of most of the unambiguous cells, or None if no cell shows one."""
        if (self.fits_point == self.fits_comma).all():
            return None
        return "point" if self.fits_point.sum() >= self.fits_comma.sum() else "comma"

    def currencies(self) -> set[str]:
        if self.cleaned is self.cells:
            return set()
        extracted = pc.extract_regex(self.cells.filter(self.valid), f"(?P<sign>{_CURRENCY})")
        signs = pc.unique(pc.struct_field(extracted, "sign").drop_null()).to_pylist()
        return {_SYMBOLS.get(sign, sign) for sign in signs}

    def plain(self, mark: str) -> pa.Array:
        """Each number written like -1234.50, or null if it is invalid with this decimal mark."""
        fits, thousands = (self.fits_point, ",") if mark == "point" else (self.fits_comma, ".")
        plain = pc.if_else(fits, self.cleaned, None)
        if matches(self.cleaned, f"[,{thousands} '’+]").any():
            plain = pc.replace_substring_regex(plain, f"[{thousands} '’+]", "")
            plain = pc.replace_substring(plain, ",", ".")
        return plain

    def parse(self, mark: str) -> Float[np.ndarray, " n"]:
        """The value of each cell, or NaN if it is not a number with this decimal mark."""
        numbers = np.array(pc.cast(self.plain(mark), pa.float64()).fill_null(np.nan))
        numbers[self.percent] /= 100
        return numbers

    def parse_leniently(self, preferred_mark: str | None = None) -> Float[np.ndarray, " n"]:
        """Parses each cell with whichever decimal mark fits it."""
        mark = preferred_mark or self.majority_mark or "point"
        numbers = self.parse(mark)
        other_mark = "comma" if mark == "point" else "point"
        return np.where(np.isnan(numbers), self.parse(other_mark), numbers)
