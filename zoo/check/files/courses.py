"""Checks the course `exercises` that a program defines, on small random inputs."""

import math
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from zoo.check.declared import declare_cost, declare_outputs
from zoo.check.files.derivatives import Derivative
from zoo.check.files.exercises import EXERCISES, Exercise, Labels
from zoo.check.function.supplied import Evaluate, check_supplied
from zoo.check.results import GradientCheck
from zoo.check.tape.recorder import Recorder

Named = dict[str, Any]
Call = tuple[Evaluate, Named]
"""How to get an exercise's gradients, and the values of its parameters."""


def course_derivatives(namespace: Named) -> Iterator[Derivative]:
    """Yields the gradients of each exercise whose functions are all in the main module."""
    for exercise in EXERCISES:
        functions = [_defined(name, namespace) for name in exercise.functions.split()]
        if all(functions):
            backward = functions[:2][-1]
            code = getattr(backward, "loss", backward).__code__
            check = partial(_check, exercise, functions, namespace)
            yield Derivative(code, f"the exercise {backward.__name__}", check)


def _defined(pattern: str, namespace: Named) -> Any:
    name, _, count = pattern.rstrip("?").partition("/")
    function = namespace.get(name)
    code = getattr(getattr(function, "loss", function), "__code__", None)
    is_own = pattern.endswith("?") or getattr(function, "__module__", "") == "__main__"
    return function if code and is_own and count in ("", str(code.co_argcount)) else None


def _check(exercise: Exercise, functions: list[Any], namespace: Named, seed: int) -> GradientCheck:
    values = {name: np.random.randn(*shape) for name, shape in exercise.shapes.items()}
    if exercise.style == "network":
        functions = [*functions, namespace.get("compute_cost")][:3]
    return check_supplied(*_STYLES[exercise.style](exercise, values, *functions), seed)


def _layer(exercise: Exercise, values: Named, forward: Any, backward: Any) -> Call:
    """`forward` returns its outputs and a cache, and `backward` a gradient for each input."""
    labels = [_labels(exercise.labels)] if exercise.labels else []
    mode = [x for x in exercise.settings if isinstance(x, str)]  # pooling takes it both ways

    def evaluate(recorder: Recorder, values: Named) -> Named:
        # Batch normalization stores its running means in the settings.
        *outputs, cache = forward(*labels, *values.values(), *deepcopy(exercise.settings))
        gradients = backward(*declare_outputs(recorder, outputs), cache, *mode)
        gradients = gradients if isinstance(gradients, tuple | list) else [gradients]
        return dict(zip(values, gradients, strict=False))

    return evaluate, values


def _recurrent(exercise: Exercise, values: Named, forward: Any, backward: Any) -> Call:
    """Coursera's recurrent layers take their weights, and return their gradients, in dicts."""
    inputs = [name for name in values if name[0] not in "Wb"]
    output_layer = {"Wy": np.ones((2, 5)), "Wya": np.ones((2, 5)), "by": np.zeros((2, 1))}

    def evaluate(recorder: Recorder, values: Named) -> Named:
        results = forward(*[values[name] for name in inputs], output_layer | values)
        states = results[: len(inputs) - 1]  # one for each input but the first
        return _by_name(values, backward(*declare_outputs(recorder, states), results[-1]))

    return evaluate, values


def _network(exercise: Exercise, values: Named, forward: Any, backward: Any, cost: Any) -> Call:
    """Coursera's networks differ only in the order of their arguments."""
    X, Y = np.random.randn(values["W1"].shape[1], 7), 1.0 * _labels(Labels((1, 7), 2))
    forward_arguments, backward_arguments = exercise.settings

    def evaluate(recorder: Recorder, values: Named) -> Named:
        known = {"X": X, "Y": Y, "parameters": values, "lambd": 0.7, "keep_prob": 0.8}
        output, cache = forward(*[known[name] for name in forward_arguments.split()])
        if cost and "Y" not in forward_arguments:  # its arguments depend on the course's year
            cost(*(output, Y, values, known["lambd"])[: cost.__code__.co_argcount])
        known |= {"AL": output, "cache": cache}
        return _by_name(values, backward(*[known[name] for name in backward_arguments.split()]))

    return evaluate, values


def _logistic_regression(exercise: Exercise, values: Named, propagate: Any) -> Call:
    X, Y = np.random.randn(len(values["w"]), 7), 1.0 * _labels(Labels((1, 7), 2))
    return lambda _, p: _by_name(p, propagate(p["w"], p["b"], X, Y)[0]), values | {"b": 0.5}


def _objective(exercise: Exercise, values: Named, function: Any) -> Call:
    """`function` returns a loss, and its gradient with respect to the first argument."""
    (name, first), *data = values.items()
    others = *dict(data).values(), _labels(Labels((7,), 4)), *exercise.settings

    def evaluate(recorder: Recorder, values: Named) -> Named:
        loss, gradient = function(values[name], *others)
        if loss is not None:  # the exercise may not have been attempted
            declare_cost(recorder, loss)
        return {name: gradient}

    return evaluate, {name: first}


def _model(exercise: Exercise, data: Named, model_class: Any) -> Call:
    """CS231n's models keep their parameters in `params`."""
    arguments, options = deepcopy(exercise.settings)
    model = model_class(*arguments, **options)
    model.reg = 0.3

    def evaluate(recorder: Recorder, values: Named) -> Named:
        model.params = values
        return _by_name(values, model.loss(data["X"], _labels(Labels((7,), 3)))[1])

    return evaluate, {name: np.asarray(x, float) for name, x in model.params.items()}


def _by_name(values: Named, gradients: Mapping[str, Any]) -> Named:
    """The gradient of `W` may be returned under `dW` or `W`."""
    return {name: gradients.get(f"d{name}", gradients.get(name)) for name in values}


def _labels(labels: Labels) -> Any:
    """Returns fixed labels in an irregular order."""
    return np.arange(math.prod(labels.shape)).reshape(labels.shape) * 7 % 11 % labels.classes


_STYLES: dict[str, Callable[..., Call]] = {
    "layer": _layer,
    "recurrent": _recurrent,
    "network": _network,
    "logistic regression": _logistic_regression,
    "objective": _objective,
    "model": _model,
}
