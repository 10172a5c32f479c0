"""A winner at the end of a range suggests that a better value lies beyond it."""

from collections.abc import Iterator, Sequence
from typing import Any

from zoo.display import Row
from zoo.errors import Advice
from zoo.sweeps.table import brief

_FEWEST_VALUES = 3
"""With two, the winner is always at an end."""
_VALUES_TO_ONE_AT_AN_END = 20
"""Among many values, as of a random search, the outermost twentieth counts as the end."""


def edge_advice(best: Row, trials: Sequence[Row], swept: Sequence[str]) -> Iterator[Advice]:
    for name in swept:
        won = _number(best[name])
        values = sorted({n for row in trials if (n := _number(row[name])) is not None})
        if not won or len(values) < _FEWEST_VALUES:  # 0 is a limit of its own
            continue
        rank, margin = values.index(won), len(values) // _VALUES_TO_ONE_AT_AN_END
        if rank <= margin or rank >= len(values) - 1 - margin:
            end, further = ("low", "lower") if rank <= margin else ("high", "higher")
            yield Advice(
                "edge",
                f"The best {name}, {brief(won)}, is at the {end} end of the values tried "
                f"({brief(values[0])} to {brief(values[-1])}). A {further} one may be better.",
            )


def _number(value: Any) -> float | None:
    if isinstance(value, str) and value.isdecimal():  # the width of one hidden layer
        return int(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
