"""A script or a notebook, and the modules of its own that it imports."""

import ast
import importlib.abc
import importlib.machinery
import importlib.util
import json
import opcode
import os
import re
import sys
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from zoo.check.calls import is_users
from zoo.check.tape.recorder import Recorder
from zoo.check.tape.runs import Compile
from zoo.check.tape.sources import Source
from zoo.errors import InputError

_DISPLAY_PACKAGES = {"matplotlib", "mpl_toolkits", "pylab", "seaborn", "plotly", "bokeh"}
_DISPLAY_PACKAGES |= {"IPython", "ipywidgets", "graphviz", "wandb"}
_TIMED = re.compile(r"^(\s*)%(?:time|timeit|prun) +")
_MAGIC = re.compile(r"^(\s*)(?:[%!?]|[\w, ]+= *[%!]|[\w.]+\?+\s*$|pip install).*")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")


@dataclass(frozen=True)
class Script:
    path: Path
    sources: tuple[Source, ...]
    arguments: tuple[str, ...] = ()

    def execute(self, compile: Compile, recorder: Recorder) -> None:
        module, failures = ModuleType("__main__"), recorder.run.failures
        vars(module).update(__file__=str(self.path), display=_NoOp(), get_ipython=_NoOp())
        recorder.run.modules.append(module)
        with self.as_main(recorder.run.modules, compile):
            for source in self.sources:
                with _collecting_failures(failures):
                    for statement in compile(source):
                        # A cell may need a file or a package that is missing, and the rest may not.
                        with _collecting_failures(failures) if source.cell else nullcontext():
                            exec(statement, vars(module))

    @contextmanager
    def as_main(self, modules: list[ModuleType], compile: Compile) -> Iterator[None]:
        """Sets up the interpreter for the program. The modules that it imports join `modules`."""
        importer = _Importer(self, compile, modules)
        saved = sys.modules["__main__"], sys.argv, sys.path
        sys.modules.update({module.__name__: module for module in modules})
        sys.argv, sys.path = [str(self.path), *self.arguments], [str(self.path.parent), *sys.path]
        sys.meta_path.insert(0, importer)
        try:
            yield
        finally:
            sys.meta_path.remove(importer)
            for module in modules:
                sys.modules.pop(module.__name__, None)
            sys.modules["__main__"], sys.argv, sys.path = saved

    def relative_path(self, file: str) -> str:
        return os.path.relpath(file, self.path.parent)


def read_script(path: Path, name: str, arguments: Sequence[str] = ()) -> Script:
    """`name` is what the report calls the file."""
    try:
        if path.suffix != ".ipynb":
            with tokenize.open(path) as file:
                return Script(path, (Source(name, without_magics(file.read())),), tuple(arguments))
        cells = list(enumerate(json.loads(path.read_bytes())["cells"], 1))
        texts = {n: "".join(cell["source"]) for n, cell in cells if cell["cell_type"] == "code"}
    except (ValueError, SyntaxError, LookupError, TypeError) as error:
        what = "a notebook" if path.suffix == ".ipynb" else "Python source"
        raise InputError(f"{name} cannot be read as {what}: {error!r}.") from error
    sources = (Source(name, without_magics(text), n) for n, text in texts.items())
    return Script(path, tuple(sources), tuple(arguments))


def without_magics(cell: str) -> str:
    """A cell, or a script exported from a notebook, as Python, line for line."""
    with suppress(SyntaxError, ValueError):
        ast.parse(cell)
        return cell
    if cell.lstrip().startswith("%%") and not cell.lstrip().startswith(_PYTHON_CELL_MAGICS):
        return ""
    return "\n".join(_MAGIC.sub(r"\1pass", _TIMED.sub(r"\1", line)) for line in cell.split("\n"))


@contextmanager
def _collecting_failures(failures: list[BaseException]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        failures.append(error)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Rewrites the program's own modules, and replaces plotting packages."""

    def __init__(self, script: Script, compile: Compile, loaded: list[ModuleType]):
        self._script, self._compile, self._loaded = script, compile, loaded
        self._installed = list(sys.path)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name.partition(".")[0] in _DISPLAY_PACKAGES:
            return importlib.util.spec_from_loader(name, self, is_package=True)
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        origin = (spec and spec.origin) or ""
        if not (spec and origin.endswith(".py") and self._is_own(name, origin)):
            return None
        spec.loader = self
        return spec

    def _is_own(self, name: str, origin: str) -> bool:
        """Whether it was found beside the program, or along a path that the program added."""
        file = Path(origin).resolve()
        root = file.parents[name.count(".") + (file.name == "__init__.py")]
        is_installed = any(Path(each).resolve() == root for each in self._installed)
        return is_users(origin) and (root == self._script.path.parent or not is_installed)

    def exec_module(self, module: ModuleType) -> None:
        self._loaded.append(module)
        if not (origin := getattr(module, "__file__", None)):
            vars(module).update(__getattr__=_NoOp().__getattr__, __all__=[])
            return
        folder = Path(self._script.sources[0].file).parent
        name = os.path.normpath(folder / self._script.relative_path(origin))
        with tokenize.open(origin) as file:
            source = Source(name, file.read())
        for statement in self._compile(source):
            exec(statement, vars(module))


class _NoOp:
    """Replaces any figure, axis or widget. Every operation on it does nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __iter__(self) -> Iterator[Any]:
        """Yields as many items as the caller unpacks, as in `fig, (a, b) = plt.subplots(1, 2)`."""
        frame = sys._getframe(1)
        operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        return iter([self] * (count if operation == opcode.opmap["UNPACK_SEQUENCE"] else 0))

    __getitem__ = __setitem__ = __enter__ = __call__

    def __exit__(self, *details: object) -> None:
        return None
