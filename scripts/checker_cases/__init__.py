"""Right and wrong backprop for `score_checker.py`.

A set of cases is a module here whose name ends in `_set`, with a function `cases()` that yields
`Case`s. The script finds it by itself.

`programs_a.json.gz` and `programs_b.json.gz` hold whole programs, for `score_programs.py`. They and
their labels are model-written.
"""

from collections.abc import Callable
from dataclasses import dataclass

from zoo import nn


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    """function(params, X, Y), as `zoo check` takes it."""
    net: nn.Architecture
    l2: float = 0.0
    mistakes: tuple[tuple[int, set[str]], ...] = ()
    """For each independent mistake, its layer and the kinds that fit it. Right code has none."""
