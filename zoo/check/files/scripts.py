"""A script or a notebook, and the modules of its own that it imports."""

import ast
import builtins
import importlib.abc
import importlib.util
import json
import opcode
import os
import re
import sys
import tokenize
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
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
_RELATIVE_IMPORT = re.compile(r"^\s*from +(\.+)[\w. ]*import\b", re.MULTILINE)
_MAX_PROMPTS = 200


@dataclass(frozen=True)
class Script:
    path: Path
    sources: tuple[Source, ...]
    arguments: tuple[str, ...] = ()
    package: str = ""
    """The dotted name of the package that the file is in, if any."""
    is_module: bool = False
    """Whether it runs as with `python -m`, and not as with `python FILE`."""

    @property
    def root(self) -> Path:
        """The folder from which its package is imported."""
        return self.path.parents[len(self.package.split(".")) if self.package else 0]

    def execute(self, compile: Compile, recorder: Recorder) -> None:
        module, failures = ModuleType("__main__"), recorder.run.failures
        vars(module).update(__file__=str(self.path), __package__=self.package or None)
        vars(module).update(display=_NoOp(), get_ipython=_NoOp())
        recorder.run.modules.append(module)
        pending: deque[CodeType] = deque()
        on_import = partial(_run_until_main_block, pending, module)
        with self.as_main(recorder.run.modules, compile, on_import):
            for source in self.sources:
                with _collecting_failures(failures):
                    pending.clear()
                    pending.extend(compile(source))
                    if self.is_module and self.package:
                        importlib.import_module(self.package)
                    while pending:
                        # A cell may need a file or a package that is missing, and the rest may not.
                        with _collecting_failures(failures) if source.cell else nullcontext():
                            _run_next(pending, module)

    @contextmanager
    def as_main(
        self,
        modules: list[ModuleType],
        compile: Compile,
        on_import: Callable[[], None] = lambda: None,
    ) -> Iterator[None]:
        """Sets up the interpreter for the program. The modules that it imports join `modules`.

        Importing the program's own file calls `on_import`, and gives the main module.
        """
        importer = _Importer(self, compile, modules, on_import)
        saved = sys.modules["__main__"], sys.argv, sys.path, builtins.input
        sys.modules.update({module.__name__: module for module in modules})
        first, last = (self.root, self.path.parent)[:: 1 if self.is_module else -1]
        sys.path = [str(first), *sys.path, str(Path.cwd()), str(last)]
        sys.argv, builtins.input = [str(self.path), *self.arguments], _pressing_enter()
        sys.meta_path.insert(0, importer)
        try:
            yield
        finally:
            sys.meta_path.remove(importer)
            for name in (*importer.names, *(module.__name__ for module in modules)):
                sys.modules.pop(name, None)
            sys.modules["__main__"], sys.argv, sys.path, builtins.input = saved

    def relative_path(self, file: str) -> str:
        return os.path.relpath(file, self.path.parent)


def read_script(path: Path, name: str, arguments: Sequence[str] = ()) -> Script:
    """`name` is what the report calls the file."""
    try:
        if path.suffix != ".ipynb":
            with tokenize.open(path) as file:
                source = Source(name, without_magics(file.read()))
            levels = max(map(len, _RELATIVE_IMPORT.findall(source.text)), default=0)
            package = _package_of(path, levels)
            return Script(path, (source,), tuple(arguments), package, is_module=levels > 0)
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


def _package_of(file: Path, levels: int) -> str:
    """A package needs no `__init__.py` in the `levels` folders that its relative imports climb."""
    names: list[str] = []
    for folder in file.parents[:-1]:
        is_package = folder.name.isidentifier() and (folder / "__init__.py").is_file()
        if len(names) >= levels and not is_package:
            break
        names.insert(0, folder.name)
    return ".".join(names)


def _run_next(pending: deque[CodeType], module: ModuleType) -> None:
    """The statement stays pending while it runs, since it may import the file that it is in."""
    statement = pending[0]
    try:
        exec(statement, vars(module))
    finally:
        if pending and pending[0] is statement:
            pending.popleft()


def _run_until_main_block(pending: deque[CodeType], module: ModuleType) -> None:
    """Defines what an import of the main file would, without running the file a second time."""
    while pending and not (
        "__name__" in pending[0].co_names and "__main__" in pending[0].co_consts
    ):
        _run_next(pending, module)


def _pressing_enter() -> Callable[..., str]:
    """An `input` that gives empty answers, and quits a program that never stops asking."""
    answers = [""] * _MAX_PROMPTS
    return lambda prompt="": answers.pop() if answers else sys.exit()


@contextmanager
def _collecting_failures(failures: list[BaseException]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if not (isinstance(error, SystemExit) and error.code in (None, 0)):
            failures.append(error)


@cache
def _holds_installed_packages(folder: Path) -> bool:
    """As after `pip install --target`. An editable install leaves no such record by its source."""
    return any(folder.glob("*.dist-info"))


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Rewrites the user's own modules, wherever they are, and replaces plotting packages."""

    def __init__(
        self,
        script: Script,
        compile: Compile,
        loaded: list[ModuleType],
        on_import: Callable[[], None],
    ):
        self._script, self._compile, self._loaded = script, compile, loaded
        self._on_import = on_import
        self.names: list[str] = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] in _DISPLAY_PACKAGES:
            return importlib.util.spec_from_loader(name, self, is_package=True)
        finders = (each for each in sys.meta_path if not isinstance(each, _Importer))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec and self._is_own(spec):
            spec.loader = self
            self.names.append(name)
        return spec

    def _is_own(self, spec: ModuleSpec) -> bool:
        folders = list(spec.submodule_search_locations or ())
        if spec.origin and not spec.origin.endswith(".py"):
            return False
        places = folders or ([spec.origin] if spec.origin else [])
        roots = (Path(x).absolute().parents[: spec.name.count(".") + 1][-1] for x in places)
        is_installed = any(x != self._script.root and _holds_installed_packages(x) for x in roots)
        return bool(places) and all(map(is_users, places)) and not is_installed

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        is_main = spec.origin and Path(spec.origin).resolve() == self._script.path
        return self._loaded[0] if is_main else None

    def exec_module(self, module: ModuleType) -> None:
        if module is self._loaded[0]:
            self._on_import()
            return
        self._loaded.append(module)
        if module.__name__.partition(".")[0] in _DISPLAY_PACKAGES:
            vars(module).update(__getattr__=_NoOp().__getattr__, __all__=[])
        if not (origin := getattr(module, "__file__", None)):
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
