"""Recognises names and values, and decides when two spellings mean the same thing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

# These include the words that spreadsheets write in other languages.
TRUE_WORDS = ("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "y", "t", "1")
FALSE_WORDS = ("false", "no", "falsch", "faux", "falso", "n", "f", "0")
MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n", "?", ".", "-", "--"),
    *("–", "—", "#n/a", "#na"),
)
# Formats that cannot be decoded are listed too, so that such a photo is reported and not skipped.
IMAGE_EXTENSION = r"\.(png|jpe?g|jpe|jfif|bmp|gif|webp|tiff?|p[pgb]m|avif|hei[cf]|jp2|jxl|dng)"

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_PLAIN_PUNCTUATION = str.maketrans("‘’“”‐–—", "''\"\"---")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#")
_NUMBER = re.compile(r"(-?)([0-9]+)(?:\.([0-9]+))?")


def printable(text: object) -> str:
    """Escapes what UTF-8 cannot encode, such as the bytes of a file name in another encoding."""
    return str(text).encode(errors="backslashreplace").decode()


def normalize(text: object) -> str:
    """Removes invisible differences: whitespace, and how accents are composed."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", printable(text))).split())


def name_key(name: object) -> str:
    """Equal for column names that differ only in case, spacing or underscores."""
    return _simplify(name).casefold().replace("_", " ")


def value_key(value: object) -> str:
    """Equal for `Male` and `male.`, and for 2134, 2134.0 and `02134`, which spreadsheets mix.

    It preserves the case of a short code such as `Aa`, and the final 0 of a version such as 1.10.
    """
    text = _simplify(value)
    if number := _NUMBER.fullmatch(text):
        sign, whole, fraction = number.groups("")
        integer = f"{sign}{whole.lstrip('0') or 0}"
        return f"{integer}.{fraction}" if fraction.strip("0") else integer
    folded = text.casefold()
    return folded.removesuffix(".") if len(text) > 2 or folded == "no" else text


def loose_key(value: object) -> str:
    """Also equal for `m` and `M`, for 1.1 and 1.10, and for all the words that can mean missing."""
    text = _simplify(value)
    if text.casefold() in MISSING:
        return ""
    key = value_key(text.strip("'")).casefold()
    return key.rstrip("0") if "." in key and _NUMBER.fullmatch(key) else key


def find_values(wanted: Iterable[object], known: Sequence[object]) -> list[int | None]:
    """The index of each wanted value in `known`. A loose match counts only if it is unique."""
    exact = {value_key(value): index for index, value in enumerate(known)}
    similar: dict[str, list[int]] = {}
    for index, value in enumerate(known):
        if _simplify(value).strip("-"):  # a dash in the training data is a value, as in + and -
            similar.setdefault(loose_key(value), []).append(index)
    if "" in exact:
        similar[""] = [exact[""]]
    loose = {key: indices[0] for key, indices in similar.items() if len(indices) == 1}
    return [
        exact[key] if (key := value_key(value)) in exact else loose.get(loose_key(value))
        for value in wanted
    ]


def words_of(name: str) -> list[str]:
    """Splits a name in snake case or camel case into lowercase words."""
    return [word.lower() for word in _WORD.findall(name)]


def is_id_name(name: str) -> bool:
    """True for id, pet_id and PetID, but not for paid."""
    words = words_of(name)
    return bool(words) and not {words[0], words[-1]}.isdisjoint(("id", "uuid", "guid"))


def _simplify(text: object) -> str:
    """Like `normalize`, but also maps curly quotes, dashes and full-width characters to ASCII."""
    string = str(text)
    if string.isascii():
        return " ".join(string.split())
    return unicodedata.normalize("NFKC", normalize(string)).translate(_PLAIN_PUNCTUATION)
