"""IPython's syntax as plain Python, and the magics on which a program's code or data depends."""

import ast
import importlib
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.check.files.plotting import Inert

_TIMERS = ("time", "timeit", "prun")
_TIMER_OPTIONS = re.compile(r"\s*(-[nrpslTD] *\S+(\s+|$)|--?[a-z-]+(\s+|$))*")
_TIMED_LINE = re.compile(
    rf"get_ipython\(\)\.run_line_magic\('(?:{'|'.join(_TIMERS)})', "
    r"""((['"])(?:(?!\2)[^\\\n]|\\.)*\2)\)"""
)
_WITHOUT_PERCENT = re.compile(r"^(?=(pip|conda) install |cd [\w./~])", re.MULTILINE)
_VARIABLE = re.compile(r"\$(\w+)|\$?\{(\w+)\}")
_PYLAB = "import matplotlib, numpy, pylab\nfrom pylab import *\nfigsize = lambda *size: None"


def as_python(text: str) -> str:
    """Translates a cell or an exported script, line for line.

    Timed code is written out in place, so that it is recorded like any other.
    """
    with suppress(SyntaxError, ValueError):
        ast.parse(text)
        return _without_timers(text)
    ipython = importlib.import_module("IPython.core.inputtransformer2")  # slow, and seldom needed
    blank = "\n" * text[: len(text) - len(text.lstrip())].count("\n")
    if text.lstrip().startswith("%%"):
        header, _, body = text.lstrip().partition("\n")
        name, _, line = header[2:].partition(" ")
        if name.strip() in (*_TIMERS, "capture"):
            return f"{blank}{_timed(line) if name == 'timeit' else ''}\n{as_python(body)}"
        return blank + "".join(ipython.cell_magic([header, body]))
    lines = [f"{line}\n" for line in _WITHOUT_PERCENT.sub("%", text).split("\n")]
    lines, transformer = ipython.leading_indent(lines), ipython.TransformerManager()
    for _ in range(len(lines)):
        _, changed = transformer.do_one_token_transform(lines)
        pairs = enumerate(zip(lines, changed, strict=False), 1)
        if not (end := next((n for n, (old, new) in pairs if old != new), 0)):
            break
        # IPython joins a command that is continued over several lines.
        lines = [*changed[:end], *"\n" * (len(lines) - len(changed)), *changed[end:]]
    return _without_timers("".join(lines)[:-1])


def _without_timers(text: str) -> str:
    return _TIMED_LINE.sub(lambda call: _timed(ast.literal_eval(call[1])) or "None", text)


def _timed(arguments: str) -> str:
    return _TIMER_OPTIONS.sub("", arguments, count=1).rstrip()


@dataclass
class Shell(Inert):
    """What `get_ipython()` returns. Shell commands and all other magics do nothing."""

    variables: dict[str, Any]
    run_file: Callable[[Path, Sequence[str], dict[str, Any]], None]
    run_cell: Callable[[str], None]

    def magic(self, line: str) -> None:
        name, _, arguments = line.lstrip("%").partition(" ")
        self.run_line_magic(name, arguments)

    def run_line_magic(self, name: str, line: str) -> None:
        if name in _TIMERS:
            self.run_cell(_timed(line))
        elif name == "pylab":
            exec(_PYLAB, self.variables)
        elif name == "cd":
            with suppress(OSError):  # IPython only prints the error
                os.chdir(Path(" ".join(self._words(line)[1])).expanduser())
        elif name == "run":
            options, (file, *arguments) = self._words(line)
            path = Path(file if Path(file).suffix else f"{file}.py").expanduser()
            is_shared = "-i" in options or path.suffix != ".py"
            own = self.variables if is_shared else {"__name__": "__main__", "__file__": str(path)}
            self.run_file(path, arguments, own)
            hidden = ("__", "get_ipython")
            self.variables.update({key: x for key, x in own.items() if not key.startswith(hidden)})

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name in (*_TIMERS, "capture"):
            self.run_cell(cell)
        elif name in ("writefile", "file"):
            options, words = self._words(line)
            mode = "a" if {"-a", "--append"} & set(options) else "w"
            with Path(" ".join(words)).expanduser().open(mode, encoding="utf-8") as file:
                file.write(cell.removesuffix("\n") + "\n")
            importlib.invalidate_caches()

    def _words(self, line: str) -> tuple[list[str], list[str]]:
        """Returns the leading options and the rest, with `$name` and `{name}` filled in."""
        words = shlex.split(_VARIABLE.sub(lambda x: str(self.variables.get(x[1] or x[2])), line))
        start = next((i for i, word in enumerate(words) if not word.startswith("-")), len(words))
        return words[:start], words[start:]
