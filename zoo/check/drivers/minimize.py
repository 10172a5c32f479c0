"""Replaces SciPy's minimizers, whose steps are compiled, with two steps of gradient descent."""

from typing import Any

import numpy as np
from scipy import optimize

from zoo.check.drivers.descent import Values, descend_layer
from zoo.check.tape.recorder import Recorder


def run(recorder: Recorder) -> None:
    recorder.substitutes[id(optimize.minimize)] = _minimize
    for function in (optimize.fmin_cg, optimize.fmin_bfgs):
        recorder.substitutes[id(function)] = _fmin
    for function in (optimize.fmin_tnc, optimize.fmin_l_bfgs_b):
        recorder.substitutes[id(function)] = _fmin_with_details


def _minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    *rest: Any,
    **options: Any,
) -> Any:
    args = args if isinstance(args, tuple) else (args,)
    if not jac or isinstance(jac, str):
        original = optimize.minimize.__call__  # a direct call would be substituted again
        return original(fun, x0, args, method, jac, hess, hessp, *rest, **options)
    x = np.array(x0, float).ravel()
    for _ in range(2):
        value, gradient = fun(x, *args) if jac is True else (fun(x, *args), jac(x, *args))
        cost = np.sum(value)  # noqa: F841
        x = x - 1.0 * np.ravel(gradient)

    def gradient_as_a_layer(values: Values) -> tuple[Values, Any]:
        """The Hessian is the backward pass of the gradient."""
        (point,) = values
        slope = fun(point, *args)[1] if jac is True else jac(point, *args)

        def backward(upstreams: Values) -> Values:
            (v,) = upstreams
            return [np.ravel(hess(point, *args) @ v if callable(hess) else hessp(point, v, *args))]

        return [np.ravel(slope)], backward

    if callable(hess) or callable(hessp):
        descend_layer(gradient_as_a_layer, [np.array(x0, float).ravel()])
    return optimize.OptimizeResult(x=x, fun=value, success=True, nit=2, message="")


def _fmin(f: Any, x0: Any, fprime: Any = None, args: Any = (), **options: Any) -> Any:
    return _minimize(f, x0, args, jac=fprime).x


def _fmin_with_details(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), approx_grad: Any = 0, **options: Any
) -> Any:
    result = _minimize(func, x0, args, jac=fprime or not approx_grad)
    return result.x, result.fun, {}
