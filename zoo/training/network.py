"""Turns `--model` and the related options into a target type and an architecture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from zoo import nn
from zoo.config import Config
from zoo.data import Dataset, Target, fit_target
from zoo.errors import InputError, unknown

MAX_PARAMETERS = 200_000_000
MAX_LAYERS = 200

_OUTPUT_OF = {"logistic": "sigmoid", "one-vs-all": "sigmoid", "softmax": "softmax", "age": "relu"}
"""The output activation of each model that has no hidden layer."""


def require_known_names(options: Config) -> None:
    """Checks the names that `nn` defines. `zoo.config` cannot, since it does not import `nn`."""
    named = options.get("activation", ())
    given = [("activation", n) for n in (named if isinstance(named, list | tuple) else [named])]
    given += [(name, value) for name, value in options.items() if name in ("output", "loss")]
    known = {"activation": list(nn.ACTIVATIONS), "output": nn.OUTPUTS, "loss": nn.LOSSES}
    for name, value in given:
        if value not in known[name]:
            raise unknown(name, value, known[name])


def read_target(data: Dataset, options: Config) -> Target:
    """Chooses classification or regression from the options, or else from the target's values."""
    output, model = asked_output(options), options.get("model")
    one_hot = output == "softmax" or model == "one-vs-all"
    if output in ("relu", "linear"):
        return fit_target(data, "quantity", one_hot)
    if output is None and options.get("loss") != "cross-entropy":
        target = fit_target(data, None, one_hot)
        names_classes = isinstance(options.get("class_weight"), Mapping)
        return fit_target(data, "classes", one_hot) if target.guessed and names_classes else target

    target = fit_target(data, "classes", one_hot)
    if model == "logistic" and target.width > 1:
        raise InputError(
            f"Logistic regression needs two classes, but the target has {target.width}. "
            "Use --model softmax or one-vs-all, or name one class with --positive."
        )
    if output == "softmax" and target.task == "labels":
        raise InputError(
            "A softmax gives each example exactly one class, but this target has several labels. "
            "Use --output sigmoid or --model one-vs-all."
        )
    return target


def asked_output(options: Config) -> str | None:
    return options.get("output") or _OUTPUT_OF.get(options.get("model", "deep"))


def default_output(target: Target) -> str:
    if target.task == "quantity":
        return "linear"
    return "softmax" if target.task == "classes" and target.width > 1 else "sigmoid"


def architecture(
    options: Config,
    inputs: Sequence[str],
    outputs: int,
    default_output: str | None,
    default_hidden: tuple[int, ...],
    shape: tuple[int, ...] | None,
) -> nn.Architecture:
    """`inputs` names the inputs, for the wiring. `shape` is that of one example in array data."""
    activation = options.get("activation", "relu")
    net = nn.deep(
        (len(inputs), *_hidden(options, default_hidden), outputs),
        activation,
        asked_output(options) or default_output,
        options.get("loss"),
        options.get("slope_at_zero", 0),
    )
    given: dict[str, Any] = dict(options)
    extras = {n: v for n, v in given.items() if n in ("dropout", "batch_norm", "huber_delta")}
    if "conv" in options:
        first = activation if isinstance(activation, str) else activation[0]
        extras["conv"] = nn.Convolutions(_image(shape), given["conv"], first)
    net = replace(net, **extras)
    if net.L > MAX_LAYERS or net.parameter_count > MAX_PARAMETERS:
        raise InputError(
            f"The network has {net.L} layers and {net.parameter_count:,} parameters; the limits "
            f"are {MAX_LAYERS} and {MAX_PARAMETERS:,}. Use fewer or narrower layers."
        )
    if "wire" not in options:
        return net
    spelling = {name.strip().casefold(): name for name in inputs}
    units = {
        unit: [spelling.get(name.strip().casefold(), name) for name in sources]
        for unit, sources in options["wire"].items()
    }
    return replace(net, wiring=nn.Wiring.of(inputs, units))


def of_sizes(sizes: Sequence[int], options: Config) -> nn.Architecture:
    """Builds a network without data, from the width of every layer."""
    if len(sizes) < 2 or "hidden" in options or not 0 < sizes[0] <= 10**7:
        raise InputError("--sizes lists the input, hidden and output widths, such as 64,16,10.")
    inputs = [f"x{number + 1}" for number in range(sizes[0])]
    return architecture(options | {"hidden": sizes[1:-1]}, inputs, sizes[-1], None, (), (sizes[0],))


def _image(shape: tuple[int, ...] | None) -> tuple[int, int, int]:
    """The height, width and channels. A flat example is treated as a square grey or RGB image."""
    if shape and len(shape) in (2, 3):
        return shape[0], shape[1], math.prod(shape[2:])
    if shape and len(shape) == 1:
        for channels in (1, 3):
            if (side := math.isqrt(shape[0] // channels)) ** 2 * channels == shape[0]:
                return side, side, channels
    problem = f"each example has the shape {shape}" if shape else "this is a table"
    raise InputError(
        f"--conv needs images, but {problem}. Give image files, or an array of shape "
        "(m, height, width) or (m, height, width, channels)."
    )


def _hidden(options: Config, default: tuple[int, ...]) -> tuple[int, ...]:
    model = options.get("model", "deep")
    if "hidden" in options:
        given = options["hidden"]
        hidden = (given,) if isinstance(given, int) else tuple(given)
    elif "wire" in options:
        hidden = (len(options["wire"]),)
    elif model == "deep":
        activations = options.get("activation", ())
        one_per_layer = not isinstance(activations, str) and len(activations) > 1
        hidden = default[:1] * len(activations) if one_per_layer else default
    else:
        hidden = default[:1] if model == "two-layer" else ()

    layers = 0 if model in _OUTPUT_OF else 1 if model == "two-layer" else len(hidden)
    if len(hidden) != layers:
        raise InputError(
            f"The {model} model has {'one' if layers else 'no'} hidden layer, but the options "
            f"ask for {len(hidden)}. Use --model deep."
        )
    return hidden
