"""`compare`, for every model in the zoo."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from zoo import nn
from zoo.check.comparison import Comparison, compare
from zoo.check.numeric.measures import Tensor
from zoo.check.results import Verdict
from zoo.support.display import Displayed, Row


class _Case(NamedTuple):
    net: nn.Architecture
    l2: float = 0.0
    weighted: bool = False


_HOUSE = {"family size": ["size", "bedrooms"], "schools": ["zip code", "wealth"]}
_CASES = {
    "logistic": _Case(nn.logistic(5)),
    "one-vs-all, class weights": _Case(nn.one_vs_all(5, 3), weighted=True),
    "softmax, class weights": _Case(nn.softmax(5, 3), weighted=True),
    "age, squared": _Case(nn.age(5)),
    "age, absolute, slope 1": _Case(nn.age(5, "absolute", slope_at_zero=1)),
    "two-layer, squared": _Case(nn.two_layer(5, 4, activation="tanh", loss="squared")),
    "L-layer, L2": _Case(nn.deep((6, 5, 4, 2, 3), ("relu", "leaky-relu", "sigmoid")), l2=0.1),
    "wired, L2": _Case(nn.wired(["size", "bedrooms", "zip code", "wealth"], _HOUSE), l2=0.1),
    "gelu, softplus, huber": _Case(nn.deep((4, 4, 3, 2), ("gelu", "softplus"), "linear", "huber")),
    "batch norm, dropout": _Case(nn.deep((5, 4, 2), "tanh", dropout=0.3, batch_norm=True)),
    "convolution, max pooling, L2": _Case(nn.convolutional((5, 4, 2), (3, 2), (3,)), l2=0.1),
}
_EXAMPLES = 11


@dataclass(frozen=True, repr=False)
class ModelsCheck(Displayed):
    """The result of `check_models`. Print it for a table of the errors and times.

    Attributes:
        verdict: `"correct"` if every comparison is, and `"wrong"` otherwise.
        comparisons: One `Comparison` per model and floating-point type.

    See `check_models` for an example.
    """

    verdict: Verdict
    comparisons: tuple[Comparison, ...]

    def _rows(self) -> list[Row]:
        return [row for comparison in self.comparisons for row in comparison._rows()]

    def _paragraphs(self) -> list[str]:
        tolerances = dict.fromkeys(f"{c.tolerance:g} in {c.dtype}" for c in self.comparisons)
        wrong = dict.fromkeys(c.model for c in self.comparisons if c.verdict != "correct")
        return [
            "Each number is the relative error of the hand-derived gradient.\n"
            f"The tolerance is {' and '.join(tolerances)}; "
            "finite differences are also allowed their own estimated error.",
            f"Verdict: {self.verdict}" + (f" ({'; '.join(wrong)})." if wrong else "."),
        ]


def check_models(float32_on: Any = None) -> ModelsCheck:
    """Checks the manual gradients of every model in the zoo, in float64 on the CPU.

    Args:
        float32_on: A JAX device on which to check them in float32 as well. By default, the
            accelerator if there is one.

    Returns:
        Each model's errors against `jax.grad` and finite differences, and the overall verdict.

    Examples:
        Every model is compiled, so this takes several seconds:

        ```python
        assert zoo.check_models().verdict == "correct"
        ```
    """
    if float32_on is None and jax.default_backend() != "cpu":
        float32_on = jax.local_devices()[0]
    places = [("float64", None), *([("float32", float32_on)] if float32_on else [])]
    comparisons = tuple(
        compare(case.net, *_arguments(case), dtype=dtype, device=device, name=name)
        for dtype, device in places
        for name, case in _CASES.items()
    )
    correct = all(comparison.verdict == "correct" for comparison in comparisons)
    return ModelsCheck("correct" if correct else "wrong", comparisons)


def _arguments(case: _Case) -> tuple[Any, Tensor, Tensor, float, Tensor | None]:
    net, random = case.net, np.random.default_rng(0)
    params = {key: random.normal(0.1, 0.6, shape) for key, shape in net.shapes.items()}
    X, nL = random.normal(size=(net.sizes[0], _EXAMPLES)), net.sizes[-1]
    if net.output == "softmax":
        Y = np.eye(nL)[:, random.integers(nL, size=_EXAMPLES)]
        weights = np.arange(1.0, nL + 1) @ Y
    else:
        Y = random.uniform(size=(nL, _EXAMPLES))
        Y = Y.round() if net.output == "sigmoid" else 3 * Y
        weights = 1 + 2 * Y
    return params, X, Y, case.l2, weights if case.weighted else None
