"""`trace`, and its result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from jaxtyping import ArrayLike

from zoo import nn
from zoo.check.numeric.measures import relative_error
from zoo.config import TableFormat
from zoo.errors import InputError, counted
from zoo.keywords import checked_value
from zoo.model.predictor import Predictor
from zoo.model.store import checked_parameters
from zoo.tracing import text
from zoo.tracing.step import Named, Step, made_up, take_step

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_EXAMPLES = 1024
_FOR_BATCH_NORM = 4
"""A batch of one is normalised to 0, and has no gradient."""


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    net: nn.Architecture
    step: Step
    l2: float
    inputs: tuple[str, ...]

    @property
    def values(self) -> Named:
        """`X`, `Y`, `Z1`, `A1`, …, `J`."""
        return self.step.values

    @property
    def manual(self) -> Named:
        """`dZ2`, `dW2`, `db2`, `dA1`, …"""
        return self.step.manual

    @property
    def autodiff(self) -> Named:
        return self.step.autodiff

    def plot(self) -> Figure:
        from zoo.tracing.figure import draw

        return draw(self.net, self.step, self.inputs)

    def as_json(self) -> dict[str, Any]:
        """`params`, `values`, `manual`, `autodiff`, `lr`, `updated` and `cost_after`."""
        return {
            key: {n: np.asarray(a, float).tolist() for n, a in found.items()}
            if isinstance(found, dict)
            else found
            for key, found in self.step._asdict().items()
        }

    def __repr__(self) -> str:
        parts = [f"{title}\n\n{body}" for title, body in self._sections().items()]
        return "\n\n\n".join([self._opening(), *parts, self._closing()])

    def _repr_html_(self) -> str:
        from base64 import b64encode

        from zoo.plots import to_png

        picture = b64encode(to_png(self.plot())).decode()
        parts = [f"<h4>{escape(t)}</h4><pre>{escape(b)}</pre>" for t, b in self._sections().items()]
        return (
            f'<p>{escape(self._opening())}</p><img src="data:image/png;base64,{picture}">'
            f"{''.join(parts)}<p>{escape(self._closing())}</p>"
        )

    def _sections(self) -> dict[str, str]:
        return text.sections(self.net, self.step, self.l2)

    def _opening(self) -> str:
        net, m = self.net, self.values["X"].shape[1]
        is_cut = max(*net.sizes, m) > text.WHOLE
        return (
            f"One step of {net.name} on {counted(m, 'example')}, with the {net.loss} loss."
            + " A large matrix shows its top left corner." * is_cut
            + " Images and kernels show their first channel." * bool(net.conv)
        )

    def _closing(self) -> str:
        gap = max(relative_error(self.manual[name], self.autodiff[name]) for name in self.manual)
        return (
            f"The cost goes from {float(self.values['J']):.6g} to {self.step.cost_after:.6g}. "
            f"The largest relative gap between the two derivatives is {gap:.1g}."
        )


def trace(
    model: nn.Architecture | Predictor,
    data: Any = None,
    *,
    params: Mapping[str, ArrayLike] | None = None,
    row: int = 1,
    examples: int | None = None,
    lr: float | None = None,
    l2: float = 0.0,
    seed: int = 0,
    **reading: Unpack[TableFormat],
) -> Trace:
    """One step of gradient descent, with every number. Nothing is changed.

    For an architecture, `data` is `(X, Y)` with examples as columns; it and `params` are made up
    if they are left out. For a trained model, `data` is labelled data of its kind, and the step is
    on `examples` rows from number `row`, counting from 1.

    >>> found = trace(nn.two_layer(inputs=2, hidden=3))
    >>> bool(np.allclose(found.manual["dW1"], found.autodiff["dW1"]))
    True
    """
    net = model.net if isinstance(model, Predictor) else model
    m = (_FOR_BATCH_NORM if net.batch_norm else 1) if examples is None else examples
    if not 1 <= m <= MOST_EXAMPLES:
        raise InputError(f"A trace takes 1 to {MOST_EXAMPLES:,} examples, not {m}.")
    lr, l2 = lr if lr is None else checked_value("lr", lr), checked_value("l2", l2)
    seed = checked_value("seed", seed)
    if isinstance(model, Predictor):
        own, names, (X, Y) = model.params, model.inputs.names, _rows(model, data, row, m, reading)
    else:
        (own, X, Y), names = made_up(net, m, seed), net.wiring.inputs if net.wiring else ()
        X, Y = (X, Y) if data is None else data
    own = own if params is None else checked_parameters(params, net, "The parameters")
    names = names or tuple(f"x{number + 1}" for number in range(text.WHOLE))
    return Trace(net, take_step(net, own, X, Y, lr, l2, seed), l2, names[: text.WHOLE])


def _rows(model: Predictor, data: Any, row: int, m: int, reading: Any) -> tuple[Any, Any]:
    if data is None:
        raise InputError("A trained model is traced on labelled data. Give that too.")
    dataset = model.read(data, labelled=True, **reading)
    if not 1 <= row <= len(dataset):
        raise InputError(f"{dataset.name} has rows 1 to {len(dataset):,}, and no row {row}.")
    chosen = dataset.take(slice(row - 1, row - 1 + m))
    return model.inputs.expanded(chosen, model.dtype).T, model.target.encode(chosen).T
