"""Gradient checks: of a program as it stands, of a function or a layer, and of the zoo's models.

The general method has three stages: `tape` records a program, `judge` compares its gradients with
its cost, and `repair` finds the line and the fix. `program` applies it to files, and has `survey`
find what it missed. `function` and `dense` check code by calling it, and use the general method for
lines. All share `numeric`.

Names are imported on first use, since a program's check has no need of JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zoo.check.comparison import Comparison as Comparison
    from zoo.check.comparison import compare as compare
    from zoo.check.dense.report import BackpropCheck as BackpropCheck
    from zoo.check.dense.report import check_backprop as check_backprop
    from zoo.check.function.layers import check_layer as check_layer
    from zoo.check.function.report import FunctionCheck as FunctionCheck
    from zoo.check.function.report import assert_gradient as assert_gradient
    from zoo.check.function.report import check_function as check_function
    from zoo.check.models import ModelsCheck as ModelsCheck
    from zoo.check.models import check_models as check_models
    from zoo.check.program.processes import check_file as check_file
    from zoo.check.program.processes import check_folder as check_folder
    from zoo.check.program.processes import check_notebook as check_notebook
    from zoo.check.program.results import FolderCheck as FolderCheck
    from zoo.check.program.results import ProgramCheck as ProgramCheck
else:
    _HOMES = {
        "comparison": ("Comparison", "compare"),
        "dense.report": ("BackpropCheck", "check_backprop"),
        "function.layers": ("check_layer",),
        "function.report": ("FunctionCheck", "assert_gradient", "check_function"),
        "models": ("ModelsCheck", "check_models"),
        "program.processes": ("check_file", "check_folder", "check_notebook"),
        "program.results": ("FolderCheck", "ProgramCheck"),
    }
    _HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name in _HOME_OF:
            return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
