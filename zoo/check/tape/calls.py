"""Which calls are operations on numbers, and what each is called on the tape."""

import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import BuiltinFunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from zoo.check.tape.arrays import ARRAYS, kind

GENERATORS = {*map(id, (np.random.default_rng, np.random.RandomState, np.random.seed))}
GENERATORS |= {id(random.Random), id(random.seed)}
_LIBRARIES = {"numpy", "scipy", "torch", "jax", "jaxlib", "sklearn", "pandas"}
_LIBRARIES |= {"math", "statistics", "random", "_operator"}
_BUILTINS = (sum, abs, max, min, float, pow, round)
_SYNONYMS = {
    **{"subtract": "sub", "multiply": "mul", "divide": "truediv", "true_divide": "truediv"},
    **{"div": "truediv", "negative": "neg", "power": "pow", "mm": "matmul", "bmm": "matmul"},
    **{"amax": "max", "amin": "min", "absolute": "abs", "fabs": "abs", "clamp": "clip"},
    **{"fsum": "total", "float32": "float64", "float16": "float64", "bfloat16": "float64"},
}
_WRITES = ("at", "fill", "copyto", "put", "putmask", "place", "fill_diagonal", "put_along_axis")
_MODULES = {"MSELoss": "mse_loss", "CrossEntropyLoss": "cross_entropy", "Tanh": "tanh"}
_REORDERS = ("shuffle", "sort")


class Operation(NamedTuple):
    name: str
    function: Callable[..., Any]
    bound: tuple[Any, ...] = ()
    """The array whose method it is. It comes before the call's own arguments."""
    writes: bool = False
    """Whether it overwrites its first argument."""


@dataclass(frozen=True)
class Primitive:
    """A function of one array that brings its own derivative."""

    function: Callable[[Any], Any]
    pull_back: Callable[[Any, Any], Any]
    """Of the array and the result's gradient."""

    def __call__(self, x: Any) -> Any:
        return self.function(x)


def operation(function: Any) -> Operation | None:
    """None for the program's own functions, and for all that does no arithmetic."""
    name = getattr(function, "__name__", type(function).__name__)
    owner: Any = getattr(function, "__self__", None)
    if kind(owner) in (*ARRAYS, "float"):
        return _method(name, owner)
    if type(owner).__name__ == "_IndexUpdateRef":  # JAX's x.at[index].set(value)
        index = owner.index
        return Operation(
            f"at.{name}", lambda x, *rest: getattr(x.at[index], name)(*rest), (owner.array,)
        )
    if type(function).__module__.startswith("torch.nn.modules"):
        return _module(function)
    if isinstance(function, Primitive):
        return Operation("primitive", function)
    if isinstance(function, np.vectorize):
        return Operation("vectorized", function)
    if isinstance(owner, np.ufunc):
        return Operation(f"{_synonym(owner.__name__)}.{name}", function, writes=name == "at")
    if any(function is builtin for builtin in _BUILTINS):
        name = {"sum": "total", "max": "largest", "min": "least"}.get(name, name)
        return Operation(name, function)
    bound = isinstance(function, MethodType | BuiltinFunctionType) and owner is not None
    home = type(owner).__module__ if bound and type(owner) is not type(sys) else None
    home = home or getattr(function, "__module__", None) or type(function).__module__
    if str(home).partition(".")[0] not in _LIBRARIES:
        return None
    if name in ("float32", "float16", "bfloat16"):
        function = np.float64
    if name == "FloatTensor":
        function = sys.modules["torch"].DoubleTensor
    return Operation(_synonym(name), function, writes=name in _WRITES or name == "shuffle")


def custom_rule(function: Any) -> Any:
    """The `jax.custom_vjp` or `torch.autograd.Function` that this calls, if any."""
    owner = function.__self__ if type(function) in (MethodType, BuiltinFunctionType) else None
    if isinstance(owner, type) and function.__name__ == "apply" and hasattr(owner, "setup_context"):
        return owner
    return function if type(function).__name__ == "custom_vjp" else None


def _module(module: Any) -> Operation:
    """One of PyTorch's layers, as a function of its parameters and then its inputs."""
    names, parameters = [*zip(*module.named_parameters(), strict=True)] or ((), ())

    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False))
        return sys.modules["torch"].func.functional_call(module, given, args[len(names) :], kwargs)

    name = type(module).__name__
    return Operation(_MODULES.get(name, name), call, tuple(parameters))


def is_optimizer_step(function: Any) -> bool:
    home = type(function.__self__).__module__ if type(function) is MethodType else ""
    is_optimizer = home.startswith("torch.optim") and "scheduler" not in home
    return is_optimizer and function.__name__ == "step"


def _method(name: str, owner: Any) -> Operation:
    name = name.lstrip("_") if kind(owner) == "jax" else name  # its `sum` is called `_sum`
    in_torch = kind(owner) == "torch"
    if in_torch and name in ("float", "half", "bfloat16"):
        name = "double"
    writes = name in _WRITES or (name in _REORDERS and not in_torch)
    writes |= in_torch and name.endswith("_") and not name.endswith(("__", "grad_", "squeeze_"))

    def call(array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    return Operation(_synonym(name.rstrip("_")), call, (owner,), writes)


def _synonym(name: str) -> str:
    return _SYNONYMS.get(name, name)


def on_a_copy(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that overwrites its first argument, as one that returns the result."""

    def pure(target: Any, *args: Any, **kwargs: Any) -> Any:
        copy = target.clone() if kind(target) == "torch" else np.array(target)
        function(copy, *args, **kwargs)
        return copy

    return pure


def seeded(function: Any, seeds: Iterator[int]) -> Any:
    """Runs are compared with each other, so a generator left unseeded gets a seed."""

    def call(seed: Any = None, **kwargs: Any) -> Any:
        given = next(iter(kwargs.values()), seed)
        is_from_the_clock = isinstance(given, int | float) and given > 1.5e9
        return function(next(seeds) if given is None or is_from_the_clock else given)

    return call
