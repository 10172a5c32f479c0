"""Trains the course exercises that `program.courses` lists, on small random inputs."""

import math
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from zoo.check.drivers.descent import Values, descend, upstream_gradients
from zoo.check.program.courses import EXERCISES, Exercise, Labels

Named = dict[str, Any]


def run(index: int) -> None:
    exercise = EXERCISES[index]
    functions = [getattr(sys.modules["__main__"], name) for name in exercise.names]
    _DRIVERS[exercise.style](exercise, *functions)


def _layer(exercise: Exercise, forward: Any, backward: Any) -> None:
    """`forward` returns its outputs and a cache, and `backward` a gradient for each input."""
    labels = [_labels(exercise.labels)] if exercise.labels else []
    settings = deepcopy(exercise.settings)  # batch normalization stores its running means there
    mode = [x for x in settings if isinstance(x, str)]  # Coursera's pooling takes it both ways

    def gradients_at(values: Values) -> Values:
        *outputs, cache = forward(*labels, *values, *settings)
        gradients = backward(*upstream_gradients(outputs), cache, *mode)
        return gradients if isinstance(gradients, tuple | list) else [gradients]

    descend(gradients_at, list(_draw(exercise.shapes).values()))


def _recurrent(exercise: Exercise, forward: Any, backward: Any) -> None:
    """Coursera's recurrent layers take their weights, and return their gradients, in dicts."""
    inputs = [name for name in exercise.shapes if name[0] not in "Wb"]
    output_layer = {"Wy": np.ones((2, 5)), "Wya": np.ones((2, 5)), "by": np.zeros((2, 1))}

    def gradients_at(values: Named) -> Any:
        results = forward(*[values[name] for name in inputs], output_layer | values)
        states = results[: len(inputs) - 1]  # one for each input but the first
        return backward(*upstream_gradients(states), results[-1])

    _descend_by_name(gradients_at, _draw(exercise.shapes))


def _network(exercise: Exercise, forward: Any, backward: Any, cost_function: Any = None) -> None:
    """Coursera's networks differ only in the order of their arguments."""
    cost_function = cost_function or getattr(sys.modules["__main__"], "compute_cost", None)
    X, Y = np.random.randn(exercise.shapes["W1"][1], 7), 1.0 * _labels(Labels((1, 7), 2))
    forward_arguments, backward_arguments = exercise.settings

    def gradients_at(parameters: Named) -> Any:
        known = {"X": X, "Y": Y, "parameters": parameters, "lambd": 0.7, "keep_prob": 0.8}
        output, cache = forward(*[known[name] for name in forward_arguments.split()])
        if "Y" in forward_arguments:
            _as_loss(output)
        elif cost_function:  # how many arguments it takes depends on the course's year
            arguments = output, Y, parameters, known["lambd"]
            _as_loss(cost_function(*arguments[: cost_function.__code__.co_argcount]))
        known |= {"AL": output, "cache": cache}
        return backward(*[known[name] for name in backward_arguments.split()])

    _descend_by_name(gradients_at, _draw(exercise.shapes))


def _logistic_regression(exercise: Exercise, propagate: Any) -> None:
    X, Y = np.random.randn(exercise.shapes["w"][0], 7), 1.0 * _labels(Labels((1, 7), 2))
    parameters = _draw(exercise.shapes) | {"b": 0.5}
    _descend_by_name(lambda p: propagate(p["w"], p["b"], X, Y)[0], parameters)


def _objective(exercise: Exercise, function: Any) -> None:
    """`function` returns a loss, and its gradient with respect to the first argument."""
    first, *data = _draw(exercise.shapes).values()
    y = _labels(Labels((7,), 4))

    def gradients_at(values: Values) -> Values:
        loss, gradient = function(*values, *data, y, *exercise.settings)
        if loss is not None:  # the exercise may not have been attempted
            cost = loss * 1.0  # noqa: F841
        return [gradient]

    descend(gradients_at, [first])


def _model(exercise: Exercise, model_class: Any) -> None:
    """CS231n's models keep their parameters in `params`."""
    arguments, options = deepcopy(exercise.settings)
    model = model_class(*arguments, **options)
    model.reg = 0.3
    X, y = _draw(exercise.shapes)["X"], _labels(Labels((7,), 3))

    def gradients_at(params: Named) -> Any:
        model.params = params
        _loss, gradients = model.loss(X, y)
        return gradients

    _descend_by_name(gradients_at, dict(model.params))


def _descend_by_name(gradients_at: Callable[[Named], Any], parameters: Named) -> None:
    """The gradient of `W` may be returned under `dW` or `W`."""

    def in_order(values: Values) -> Values:
        gradients = gradients_at(dict(zip(parameters, values, strict=True)))
        return [gradients.get("d" + name, gradients.get(name)) for name in parameters]

    descend(in_order, list(parameters.values()))


def _as_loss(value: Any) -> Any:
    """The judge recognizes a value that passes through here by this function's name."""
    return value


def _draw(shapes: Mapping[str, tuple[int, ...]]) -> Named:
    return {name: np.random.randn(*shape) for name, shape in shapes.items()}


def _labels(labels: Labels) -> Any:
    """Fixed labels in an irregular order."""
    return np.arange(math.prod(labels.shape)).reshape(labels.shape) * 7 % 11 % labels.classes


_DRIVERS: dict[str, Callable[..., None]] = {
    "layer": _layer,
    "recurrent": _recurrent,
    "network": _network,
    "logistic regression": _logistic_regression,
    "objective": _objective,
    "model": _model,
}
