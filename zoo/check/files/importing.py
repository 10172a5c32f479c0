"""Decides which imports are the user's own code, which has to be rewritten like the program."""

import importlib.abc
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from zoo.check.calls import is_users
from zoo.check.files.plotting import PLOTTING, REPLACED, Inert


@dataclass(eq=False)
class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Loads the user's modules, wherever Python finds them, and replaces display packages."""

    main: Path
    root: Path
    """The folder from which the program's own package is imported."""
    loaded: list[ModuleType]
    """The main module, and then each module that this has loaded."""
    run: Callable[[ModuleType], None]
    """Runs the source of a module, which is the main module if the program imports itself."""
    names: list[str] = field(default_factory=list)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        finders = (x for x in sys.meta_path if hasattr(x, "find_spec") and type(x) is not Importer)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if f"{name}.".startswith(REPLACED) or (not spec and f"{name}.".startswith(PLOTTING)):
            return ModuleSpec(name, self, is_package=True)
        if spec and self._is_own(spec):
            spec.loader = self
            self.names.append(name)
        return spec

    def _is_own(self, spec: ModuleSpec) -> bool:
        if spec.origin and not spec.origin.endswith(".py"):
            return False
        places = list(spec.submodule_search_locations or filter(None, [spec.origin]))
        roots = (Path(x).absolute().parents[: spec.name.count(".") + 1][-1] for x in places)
        is_installed = any(x != self.root and _holds_installed_packages(x) for x in roots)
        return bool(places) and all(map(is_users, places)) and not is_installed

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        is_main = spec.origin and Path(spec.origin).resolve() == self.main
        return self.loaded[0] if is_main and self.loaded else None

    def exec_module(self, module: ModuleType) -> None:
        if module not in self.loaded:
            self.loaded.append(module)
        if getattr(module, "__file__", None):
            self.run(module)
        elif f"{module.__name__}.".startswith(REPLACED + PLOTTING):
            vars(module).update(__getattr__=Inert().__getattr__, __all__=[])


@cache
def _holds_installed_packages(folder: Path) -> bool:
    """As after `pip install --target`. An editable install leaves no such record by its source."""
    return any(folder.glob("*.dist-info"))
