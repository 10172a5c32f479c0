"""Keeps plots and experiment trackers from slowing or stopping a check."""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from opcode import opmap
from typing import Any

import numpy as np

from zoo.check.tape.recorder import Recorder
from zoo.check.tape.runs import same_random_numbers

PLOTTING = ("matplotlib.", "mpl_toolkits.", "seaborn.", "pandas.plotting.", "IPython.")
"""These run if they are installed."""
REPLACED = (
    *("plotly.", "bokeh.", "graphviz.", "ipywidgets.", "visdom.", "google.colab.", "wandb."),
    *("mlflow.", "comet_ml.", "neptune.", "clearml.", "tensorboardX.", "torch.utils.tensorboard."),
)
"""These never run, since they open a viewer, go online or only write logs."""
_SKIPPED = {"show", "pause", "ginput", "waitforbuttonpress", "use", "switch_backend"}
_SKIPPED |= {"draw", "draw_idle", "tight_layout", "save", "to_jshtml", "to_html5_video"}
"""The calls that wait for the user, change the backend or render."""

Plots = dict[tuple[int, str, int], Any]
"""The result of each plotting call, by its site, its function and the number of earlier calls."""


@contextmanager
def plotting_once(recorder: Recorder, plots: Plots) -> Iterator[None]:
    """Routes the program's plotting calls past the tape. Those in `plots` are not made again."""
    record, counts = recorder.callee, Counter[int]()

    def callee(site: int, function: Any) -> Any:
        if not f"{getattr(function, '__module__', '')}.".startswith(PLOTTING):
            return record(site, function)
        counts[site] += 1
        key = site, getattr(function, "__name__", ""), counts[site]
        return partial(_plot, plots, key, function)

    vars(recorder)["callee"] = callee
    try:
        yield
    finally:
        del vars(recorder)["callee"]
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


def _plot(
    plots: Plots, key: tuple[int, str, int], draw: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if key[1] in _SKIPPED:
        return Inert()
    if key[1] == "savefig":  # a small blank image, since the program may read it back
        draw = sys.modules["matplotlib.figure"].Figure((0.1, 0.1)).savefig
        kwargs = {name: x for name, x in kwargs.items() if name in ("fname", "format")}
    if key not in plots:
        try:
            with same_random_numbers():
                result = draw(*args, **kwargs)
        except Exception as error:  # as when the losses are too few, because training was cut short
            if isinstance(error, OSError) and "save" not in key[1]:
                raise  # the program's data is missing
            result = Inert()
        if "save" in key[1] or not _is_drawing(result):
            return result
        plots[key] = result
    return copy.copy(plots[key]) if isinstance(plots[key], list) else plots[key]


def _is_drawing(x: Any) -> bool:
    """Whether it holds only parts of figures, and no data that the program may compute with."""
    if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype == object):
        return all(map(_is_drawing, x))
    return x is None or hasattr(x, "figure")


class Inert:
    """Takes the place of a package that is not run, or of a plot that failed. It does nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Inert()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __iter__(self) -> Iterator[Any]:
        """Yields as many items as the caller unpacks, as in `(line,) = plt.plot(x, y)`."""
        frame = sys._getframe(1)
        operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        return iter([self] * (count if operation == opmap["UNPACK_SEQUENCE"] else 0))

    __getitem__ = __setitem__ = __enter__ = __call__

    def __exit__(self, *details: object) -> None:
        return None
