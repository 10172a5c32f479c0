"""When two spellings mean the same column, or the same category."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from zoo.errors import InputError, unknown

# With the words that spreadsheets write in other languages.
TRUTH = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero"), True)
TRUTH |= dict.fromkeys(("false", "no", "falsch", "faux", "falso"), False)
TRUTH_LETTERS = {"y": True, "t": True, "n": False, "f": False}
MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n", "?", ".", "-", "--"),
    *("–", "—", "#n/a", "#na"),
)

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_PLAIN_PUNCTUATION = str.maketrans("‘’“”‐–—", "''\"\"---")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#")
_NUMBER = re.compile(r"(-?)([0-9]+)(?:\.([0-9]+))?")


def printable(text: object) -> str:
    """With escapes for what no file can hold, such as the bytes of a name in another encoding."""
    return str(text).encode(errors="backslashreplace").decode()


def tidy(text: object) -> str:
    """Without the differences that nobody can see: spacing, and how accents are composed."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", printable(text))).split())


def name_key(name: object) -> str:
    return _plain(name).casefold().replace("_", " ")


def value_key(value: object) -> str:
    """Equal for `Male` and `male.`, and for 2134, 2134.0 and `02134`, as spreadsheets mix them.

    What often carries meaning is kept: the case of a short code (`Aa`), and the 0 of version 1.10.
    """
    text = _plain(value)
    if number := _NUMBER.fullmatch(text):
        sign, whole, fraction = number.groups("")
        return f"{sign}{whole.lstrip('0') or 0}" + f".{fraction}" * bool(fraction.strip("0"))
    folded = text.casefold()
    return folded.removesuffix(".") if len(text) > 2 or folded in TRUTH else text


def loose_key(value: object) -> str:
    """Also equal for `m` and `M`, for 1.1 and 1.10, and for all the words that can mean missing."""
    text = _plain(value)
    if text.casefold() in MISSING:
        return ""
    key = value_key(text.strip("'")).casefold()
    return key.rstrip("0") if "." in key and _NUMBER.fullmatch(key) else key


def find_values(wanted: Iterable[object], known: Sequence[object]) -> list[int | None]:
    """The place of each among the known values. A loose match counts if it is the only one."""
    exact = {value_key(value): place for place, value in enumerate(known)}
    similar: dict[str, list[int]] = {}
    for place, value in enumerate(known):
        if _plain(value).strip("-"):  # a dash that training saw is a value, like the + beside it
            similar.setdefault(loose_key(value), []).append(place)
    if "" in exact:
        similar[""] = [exact[""]]
    loose = {key: places[0] for key, places in similar.items() if len(places) == 1}
    return [
        exact[key] if (key := value_key(value)) in exact else loose.get(loose_key(value))
        for value in wanted
    ]


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def is_named_id(name: str) -> bool:
    """As in id, pet_id and PetID, but not paid."""
    words = words_of(name)
    return bool(words) and not {words[0], words[-1]}.isdisjoint(("id", "uuid", "guid"))


def find_columns(wanted: Iterable[object], names: Sequence[str]) -> list[str]:
    """The table's own spelling of each wanted column."""
    spellings: dict[str, list[str]] = {}
    for spelling in names:
        spellings.setdefault(name_key(spelling), []).append(spelling)
    found = []
    for name in wanted:
        matches = spellings.get(name_key(name), [])
        matches = [match for match in matches if match == tidy(name)] or matches
        if not matches:
            raise unknown("column", name, names)
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
        found.append(matches[0])
    return found


def _plain(text: object) -> str:
    """Also without what autocorrection and East Asian keyboards do to ASCII."""
    spelt = str(text)
    if spelt.isascii():
        return " ".join(spelt.split())
    return unicodedata.normalize("NFKC", tidy(spelt)).translate(_PLAIN_PUNCTUATION)
