"""Classifies a mistake that no rule reproduces, by what the wrong value depends on."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zoo.check.dense import exact, probes
from zoo.check.dense.exact import Stack
from zoo.check.dense.layers import ExplainedLayer
from zoo.check.dense.observations import Observations
from zoo.check.dense.rules import rules
from zoo.check.numeric.measures import fit, norm, relative_error
from zoo.check.results import Kind, number

_MAX_ROWS = 128


class Form(NamedTuple):
    equation: str
    kind: Kind
    text: str


def of_dZ(observed: Observations, layer: ExplainedLayer) -> Form:
    l, v, tolerance = layer.l, layer.batches[-1], observed.tolerance
    if not observed.repeatable:
        return _unknown("dZ", l, "")
    if not layer.has_dZ:
        return _of_unread_dZ(observed, layer)
    dZ, right = v[f"dZ{l}"], rules("dZ", observed.net, l)[0].compute(v)
    places = {f"Z{l} is negative": v[f"Z{l}"] < 0}
    if l == observed.net.L:
        places = {"Y is 0": v["Y"] == 0, "Y is 1": v["Y"] == 1} | places
        return _of_top_dZ(observed, _describe(dZ, right, tolerance, places))

    name, dA, Z = observed.net.activations[l - 1], v[f"dA{l}"], v[f"Z{l}"]
    slope, known = exact.g_prime(name, Z), _describe(dZ, right, tolerance, places)
    if _is_clipped(dZ[slope != 0] / slope[slope != 0], dA[slope != 0], tolerance):
        return _unknown("dA", l, "It is clipped.")
    if _is_clipped(dZ, right, tolerance):
        return _unknown("dZ", l, known)
    if _is_linear(dZ, slope, v[f"dZ{l + 1}"], tolerance):
        text = f"dA{l} multiplies dZ{l + 1} by a matrix that is not W{l + 1}ᵀ. {known}"
        return Form("dA", "operand", text)
    if _is_a_multiple_of_dA(observed, l):
        text = f"dZ{l} multiplies dA{l} by something that is not {name}′(Z{l}). {known}"
        return Form("dZ", "activation-derivative", text)
    if _is_a_function_of(dZ - right, dA, Z):
        text = f"dZ{l} is a function of dA{l} and Z{l}, but not dA{l} times {name}′. {known}"
        return Form("dZ", "activation-derivative", text)
    if (
        not observed.usable(f"dA{l}")
        or (claimed_dA := observed.returned[-1][f"dA{l}"]).shape != Z.shape
    ):
        hint = f"The cause is there or in dA{l}. Return dA{l} too, to tell which."
        return _unknown("dZ", l, f"{known} {hint}")
    if fit(claimed_dA, dA).residual <= tolerance * norm(claimed_dA):
        return _unknown("dZ", l, known)
    return _unknown("dA", l, _describe(claimed_dA, dA, tolerance))


def of_gradient(
    observed: Observations, equation: str, layer: ExplainedLayer, factor: float
) -> Form:
    """dW or db does not follow from the user's dZ, which is `factor` times that in the layer."""
    l, v, tolerance = layer.l, layer.batches[-1], observed.tolerance
    name, P, dZ = f"{equation}{l}", v[f"{equation[1]}{l}"], factor * v[f"dZ{l}"]
    A = v[f"A{l - 1}"] if equation == "dW" else np.ones_like(dZ[:, :1])
    penalty = observed.l2 * P if equation == "dW" else 0 * P
    claimed, right = v[name].reshape(P.shape) - penalty, dZ @ A.mT / v["m"]
    known, alone = (
        _describe(claimed, right, tolerance),
        observed.at_copies(v).get(name, np.zeros(0)),
    )
    if _is_clipped(claimed, right, tolerance) or alone.size != P.size or not observed.repeatable:
        return _unknown(equation, l, known)

    # Copies of one example show whether the error comes from the data, or from combining it.
    alone, right_alone = alone.reshape(P.shape) - penalty, dZ[..., :1] @ A[..., :1].mT
    extra = claimed - right
    if norm(alone - right_alone - extra) <= min(tolerance * norm(v[name]), 1e-2 * norm(extra)):
        if penalty.any() or relative_error(extra[0], extra[1]) > 1e-2:
            text = f"{name} is off by a term that depends on the parameters and not on the data."
            return Form(equation, "penalty", f"{text} {known}")
        return _unknown(equation, l, f"{known} The error is the same whatever the inputs.")
    if not fit(alone, right_alone).residual < tolerance * norm(alone):
        return _unknown(equation, l, known)
    if equation == "dW" and relative_error(alone, right_alone) < tolerance:
        return _unknown("dW", l, f"{known} It is right if all the examples are the same.")
    text = f"{name} combines the examples by something other than their mean. {known}"
    return Form(equation, "reduction", text)


def _of_top_dZ(observed: Observations, known: str) -> Form:
    """The loss's derivative stays the same in another network that reaches the same Z."""
    L, v = observed.net.L, observed.batches[0]
    other = probes.batch(observed.net, v["m"], observed.random) | {"Y": v["Y"]}
    other[f"b{L}"] = other[f"b{L}"] + (v[f"Z{L}"] - other[f"Z{L}"])[..., :1]
    first, second = (observed.at_copies(w).get(f"db{L}", np.array(np.nan)) for w in (v, other))
    if not relative_error(first, second) <= 10 * observed.tolerance:
        return _unknown("dZ", L, f"{known} The cause may be in the forward pass.")
    text = f"dZ{L} is a function of Z{L} and Y, but not the loss's derivative. {known}"
    return Form("dZ", "loss-derivative", text)


def _of_unread_dZ(observed: Observations, layer: ExplainedLayer) -> Form:
    """The batch's gradients do not follow from any dZ. Those of single examples still may."""
    l, tolerance = layer.l, observed.tolerance
    by_dW, by_db = (observed.dZ_from(f"{name}{l}", 0) for name in ("dW", "db"))
    dZ, is_read = layer.batches[0][f"dZ{l}"], by_dW != 0  # an input of zeros hides it from dW
    hidden = "A further mistake below this layer may be hidden." if l > 1 else ""
    if fit(by_dW, dZ * is_read).residual <= tolerance * norm(by_dW):
        text = f"dW{l} has the right form if all the examples are the same, and not otherwise."
        return Form("dW", "reduction", f"{text} {hidden}")
    if l == observed.net.L and relative_error(by_dW, by_db * is_read) <= tolerance:
        return _of_top_dZ(observed, "An example's dZ depends on other examples: check sum axes.")
    return _unknown("dZ", l, f"The cause is there, in dW{l} or in the forward pass. {hidden}")


def _unknown(equation: str, l: int, known: str) -> Form:
    return Form(
        equation, "unknown", f"{equation}{l} is wrong, but matches no known mistake. {known}"
    )


def _describe(
    claimed: Stack, right: Stack, tolerance: float, places: Mapping[str, Stack] = {}
) -> str:
    """`places` are masks, by their descriptions, to which the error may be confined."""
    facts = [f"It is off by {100 * relative_error(claimed, right):.3g}%."]
    off = np.abs(claimed - right) > 10 * tolerance * np.abs(right).max()
    if _is_clipped(claimed, right, tolerance):
        facts.append(f"It is clipped at ±{number(np.abs(claimed).max())}.")
    elif within := [place for place, mask in places.items() if off.any() and mask[off].all()]:
        facts.append(f"It is wrong only where {within[0]}.")
    elif 0 < (wrong := off.any(axis=0)).mean() <= 0.8:
        first = np.argwhere(wrong)[0].tolist()
        facts.append(f"Only {wrong.sum():,} of {wrong.size:,} entries are wrong, first {first}.")
    return " ".join(facts)


def _is_clipped(claimed: Stack, right: Stack, tolerance: float) -> bool:
    largest = np.abs(claimed).max(initial=0)
    reaches = 0 < largest < 0.99 * np.abs(right).max(initial=0)
    return bool(reaches and relative_error(claimed, right.clip(-largest, largest)) <= tolerance)


def _is_linear(y: Stack, gate: Stack, x: Stack, tolerance: float) -> bool:
    """Whether y = gate * (M · x) for some M at each point, with more equations than unknowns."""
    if x.shape[1] > _MAX_ROWS:
        return False
    y, terms = y[:, :_MAX_ROWS, :, None], gate[:, :_MAX_ROWS, :, None] * x.mT[:, None]
    inverse = np.linalg.pinv(terms, rtol=1e-9)
    unknowns, equations = np.sum(inverse.mT * terms), np.count_nonzero(terms.any(axis=-1))
    residual = norm(y - terms @ (inverse @ y))
    return bool(unknowns < 0.7 * equations and residual < 3 * tolerance * norm(y))


def _is_a_multiple_of_dA(observed: Observations, l: int) -> bool:
    """Whether dZ / dA stays the same when the weights above change, and with them dA."""
    W, v = f"W{l + 1}", observed.batches[0]
    other_W = v[W] * observed.random.normal(size=v[W].shape)
    first, second = observed.dZ_at_copies(v), observed.dZ_at_copies(v | {W: other_W})
    for name in ("db", "dW"):  # either may have a mistake of its own
        dA, other_dA = v[W].mT @ first[f"{name}{l + 1}"], other_W.mT @ second[f"{name}{l + 1}"]
        products = first[f"{name}{l}"] * other_dA, second[f"{name}{l}"] * dA
        if norm(products[0]) > 0 and relative_error(*products) < 3 * observed.tolerance:
            return True
    return False


def _is_a_function_of(z: Stack, x: Stack, y: Stack) -> bool:
    """Whether each entry of z is predicted by those of its nearest neighbours in x and y."""
    x, y, z = (each.ravel()[:: 1 + each.size // 1000] for each in (x, y, z))
    ranks = np.argsort(np.argsort([x, y]))
    distances = np.square(ranks[:, :, None] - ranks[:, None, :]).sum(axis=0)
    near = np.argsort(distances)[:, 1:11]
    dx, dy = ((each[near] - each[:, None]) / (each.std() or 1) for each in (x, y))
    patch = np.stack([np.ones_like(dx), dx, dy, dx * dy], axis=-1)
    predicted = np.sum(np.linalg.pinv(patch)[:, 0] * z[near], axis=-1)
    large = np.abs(z) >= max(np.quantile(np.abs(z), 0.6), 1e-3 * np.abs(z).max())
    return bool(np.mean((np.abs(predicted - z) < 0.05 * np.abs(z))[large]) > 0.7)
