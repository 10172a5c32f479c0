"""Checks of files, modules and running notebooks. Each program gets a process and a time limit."""

import difflib
import importlib.util
import math
import os
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from threading import Event

from zoo.check.files.isolation import project_of
from zoo.check.files.jobs import script_job
from zoo.check.files.launcher import WorkerError, run_isolated
from zoo.check.files.magics import as_python
from zoo.check.files.scripts import Script, read_script
from zoo.check.files.unjudged import has_nothing_to_check
from zoo.check.results import GradientCheck
from zoo.check.tape.sources import Source
from zoo.errors import InputError

TIMEOUT = 60.0
SUFFIXES = (".py", ".ipynb")
_FAILURE = re.compile(r"\w(Error|Exception|Exit)\b")
_NOT_FOUND = re.compile(r"(NotFound|Import|OS|URL)Error")
_MIN_RERUN_SIMILARITY = 0.8
"""Above this similarity, a notebook input counts as an edited version of an earlier one."""


def check_file(
    path: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    timeout: float = TIMEOUT,
    seed: int = 0,
) -> GradientCheck:
    """Checks the manual gradients in an unmodified script or notebook, and searches for fixes.

    The file runs in a separate process, and what it writes is discarded. This is not a sandbox,
    so check only code that you trust.

    Args:
        path: A `.py` or `.ipynb` file.
        arguments: The program's command-line arguments, `sys.argv[1:]`.
        timeout: The time limit, in seconds.
        seed: Selects the parameter values at which the gradients are compared.

    Returns:
        The verdict and the findings. If the program fails, the verdict is `"error"`.

    Raises:
        InputError: If there is no such file, or if an option is out of range.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("fit.py").write_text('''import numpy as np
        ... X, y, w = np.random.randn(20, 3), np.random.randn(20), np.zeros(3)
        ... for step in range(100):
        ...     loss = np.mean((X @ w - y) ** 2)
        ...     dw = 2 * X.T @ (X @ w + y) / 20
        ...     w -= 0.1 * dw
        ... ''')
        >>> result = zoo.check_file("fit.py")
        >>> result.verdict, result.findings[0].line
        ('wrong', 5)
    """
    validate(timeout, seed)
    return check_program(program_at(path), os.fspath(path), arguments, timeout, seed)


def program_at(path: str | os.PathLike[str]) -> Path:
    name, file = os.fspath(path), Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {name!r}. The working directory is {Path.cwd()}.")
    if file.suffix not in SUFFIXES:
        raise InputError(f"{name} is neither a .py file nor an .ipynb file.")
    return file


def check_module(
    name: str, arguments: Sequence[str] = (), *, timeout: float = TIMEOUT, seed: int = 0
) -> GradientCheck:
    """Like `check_file`, for the program that `python -m NAME` runs from the current folder."""
    validate(timeout, seed)
    file, package = _find_module(name)
    return check_program(file, os.path.relpath(file), arguments, timeout, seed, package=package)


def _find_module(name: str) -> tuple[Path, str]:
    """Returns the file and its package. Nothing is imported, since that would run it here."""
    top, *parts = name.split(".")
    spec = PathFinder.find_spec(top, [str(Path.cwd()), *sys.path]) if top else None
    if top and not spec:
        spec = importlib.util.find_spec(top)  # an editable install has its own finder
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    package = name.rpartition(".")[0]
    if spec and spec.submodule_search_locations:
        spec, package = PathFinder.find_spec("__main__", [*spec.submodule_search_locations]), name
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise InputError(f"There is no module {name!r} that `python -m` can run from {Path.cwd()}.")
    return Path(spec.origin), package


def check_notebook(*, timeout: float = TIMEOUT, seed: int = 0) -> GradientCheck:
    """Checks the cells that the current notebook has run.

    The cells run again in a separate process, so the notebook's variables do not change. If a
    cell was edited and run again, only its latest version counts.

    Args:
        timeout: The time limit, in seconds.
        seed: Selects the parameter values at which the gradients are compared.

    Returns:
        The verdict and the findings. Cells are numbered as in `In [n]`.

    Raises:
        InputError: If it is not called from a notebook or from IPython.

    Examples:
        Call it in a cell after the training loop. Anywhere else, it raises an error:

        >>> zoo.check_notebook()
        Traceback (most recent call last):
        zoo.errors.InputError: This is not a notebook. Use zoo.check_file(path) for a file.
    """
    validate(timeout, seed)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        raise InputError("This is not a notebook. Use zoo.check_file(path) for a file.")
    cells: list[Source] = []
    for count, text in enumerate(shell.history_manager.input_hist_raw):
        lines = [line if "check_notebook(" not in line else "" for line in text.split("\n")]
        cell = Source("notebook", as_python("\n".join(lines)), count)
        earlier = [i for i, old in enumerate(cells) if _is_rerun(old.text, cell.text)][-1:]
        if earlier:
            cells[earlier[0]] = cell
        else:
            cells.append(cell)
    script = Script(Path.cwd() / "notebook", tuple(cell for cell in cells if cell.text.strip()))
    return replace(_check_in_worker(script, Path.cwd(), timeout, seed), file="notebook")


def _is_rerun(old: str, new: str) -> bool:
    heads = [
        [x.partition("(")[0] for x in text.split("\n") if x.startswith(("def ", "class "))]
        for text in (old, new)
    ]
    alike = (
        difflib.SequenceMatcher(None, old.split(), new.split(), False).ratio()
        > _MIN_RERUN_SIMILARITY
    )
    return heads[0] == heads[1] and (alike or bool(heads[0]))


def validate(timeout: float, seed: int) -> None:
    if not (math.isfinite(timeout) and timeout > 0):
        raise InputError(f"The timeout is {timeout}. Give a number of seconds above 0.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give an integer of 0 or more.")


def check_program(
    file: Path,
    name: str,
    arguments: Sequence[str],
    timeout: float,
    seed: int,
    cancelled: Event | None = None,
    package: str | None = None,
    shared: Path | None = None,
    may_skip: bool = False,
) -> GradientCheck:
    """Starts the program in each way that its owner might, until one does not fail."""
    try:
        script = read_script(file.resolve(), name)
    except (InputError, OSError) as error:
        return GradientCheck("error", str(error), file=name)
    starts = _ways_to_start(script)
    if package is not None:
        starts = [(replace(script, package=package, is_module=True), Path.cwd())]
    began, results = time.monotonic(), list[GradientCheck]()
    for started, cwd in starts:
        left = timeout - (time.monotonic() - began) if results else timeout
        if left < timeout / 2 or (results and not _failure_rank(results[-1])):
            break
        moved = cwd != Path.cwd()
        given = (str(Path(x).resolve()) if moved and os.path.lexists(x) else x for x in arguments)
        started = replace(started, arguments=tuple(given))
        results.append(_check_in_worker(started, cwd, left, seed, cancelled, shared))
    result = replace(min(results, key=_failure_rank), file=name)
    if may_skip and has_nothing_to_check(result, (source.text for source in script.sources)):
        return replace(result, verdict="skipped", summary="It has no hand-written gradient.")
    return result


def _ways_to_start(script: Script) -> list[tuple[Script, Path]]:
    """The script and its working directory, with the most likely first."""
    folder, module = script.path.parent, replace(script, is_module=True)
    if script.is_module:
        starts = [(module, cwd) for cwd in (script.root, Path.cwd(), folder)]
    else:
        starts = [(script, folder), (script, Path.cwd())]
        starts += [(module, script.root)] if script.package else []
    return list(dict.fromkeys(starts))


def _failure_rank(result: GradientCheck) -> int:
    """2 if the program lacked a file or a module, 1 if it failed in another way, and else 0."""
    text = "\n".join([result.summary, *(each.reason for each in result.unchecked)])
    if result.verdict in ("correct", "wrong") or not _FAILURE.search(text):
        return int(result.verdict == "error")
    return 2 if _NOT_FOUND.search(text) else 1


def _check_in_worker(
    script: Script,
    cwd: Path,
    timeout: float,
    seed: int,
    cancelled: Event | None = None,
    shared: Path | None = None,
) -> GradientCheck:
    sources = [source.text for source in script.sources]
    project = project_of(script.path, cwd, sources, script.arguments)
    packages = script.path.parents[1 : script.path.parents.index(script.root)]
    needed = [*(entry for each in packages for entry in each.iterdir()), *filter(None, [shared])]
    project = replace(project, given=(*project.given, *needed))
    if project.names & {"matplotlib", "pylab", "seaborn"}:
        # This builds the font cache, which a worker would build and discard for every program.
        importlib.import_module("matplotlib.font_manager")
    job = partial(script_job, script, shared, time.time() + 0.9 * timeout, seed)
    try:
        return run_isolated(job, project, timeout, cancelled)
    except WorkerError as error:
        return GradientCheck("error", str(error))
