"""Checks of files, folders and running notebooks. Each program gets a process and a time limit."""

import difflib
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from threading import Event

from zoo.check.files.isolation import project_of
from zoo.check.files.jobs import script_job
from zoo.check.files.launcher import WorkerError, run_isolated
from zoo.check.files.scripts import Script, read_script, without_magics
from zoo.check.results import FolderCheck, GradientCheck
from zoo.check.tape.sources import Source
from zoo.errors import InputError

TIMEOUT = 60.0
SUFFIXES = (".py", ".ipynb")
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
    _validate(timeout, seed)
    name, file = os.fspath(path), Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {name!r}. The working directory is {Path.cwd()}.")
    if file.suffix not in SUFFIXES:
        raise InputError(f"{name} is neither a .py file nor an .ipynb file.")
    return _check(file, name, arguments, timeout, seed)


def check_folder(
    path: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    timeout: float = TIMEOUT,
    seed: int = 0,
) -> FolderCheck:
    """Runs `check_file` on every script and notebook in a folder and its subfolders.

    Args:
        path: The folder. Hidden folders and installed packages are skipped.
        arguments: The command-line arguments of every program.
        timeout: The time limit for each file, in seconds.
        seed: Selects the parameter values at which the gradients are compared.

    Returns:
        The result of each file, and the worst of their verdicts.

    Raises:
        InputError: If the folder has no `.py` or `.ipynb` file, or if an option is out of range.

    Examples:
        >>> from pathlib import Path
        >>> Path("submissions").mkdir()
        >>> _ = Path("submissions/ada.py").write_text("print('no training yet')")
        >>> zoo.check_folder("submissions").files["ada.py"].verdict
        'inconclusive'
    """
    _validate(timeout, seed)
    folder = Path(path).expanduser()
    names = [file.relative_to(folder).as_posix() for file in sorted(_programs_in(folder))]
    if not names:
        raise InputError(f"There is no .py or .ipynb file in {os.fspath(path)!r}.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool, cancelled = ThreadPoolExecutor(min(cores or 1, 8)), Event()
    try:
        results = pool.map(
            lambda name: _check(folder / name, name, arguments, timeout, seed, cancelled), names
        )
        return FolderCheck.of(dict(zip(names, results, strict=True)))
    finally:
        cancelled.set()  # Ctrl-C reaches only this thread
        pool.shutdown(cancel_futures=True)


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
    _validate(timeout, seed)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        raise InputError("This is not a notebook. Use zoo.check_file(path) for a file.")
    cells: list[Source] = []
    for count, text in enumerate(shell.history_manager.input_hist_raw):
        lines = [line if "check_notebook(" not in line else "" for line in text.split("\n")]
        cell = Source("notebook", without_magics("\n".join(lines)), count)
        earlier = [i for i, old in enumerate(cells) if _is_rerun(old.text, cell.text)][-1:]
        if earlier:
            cells[earlier[0]] = cell
        else:
            cells.append(cell)
    script = Script(Path.cwd() / "notebook", tuple(cell for cell in cells if cell.text.strip()))
    return replace(_check_in_worker(script, timeout, seed), file="notebook")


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


def _validate(timeout: float, seed: int) -> None:
    if not (math.isfinite(timeout) and timeout > 0):
        raise InputError(f"The timeout is {timeout}. Give a number of seconds above 0.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give an integer of 0 or more.")


def _check(
    file: Path,
    name: str,
    arguments: Sequence[str],
    timeout: float,
    seed: int,
    cancelled: Event | None = None,
) -> GradientCheck:
    # The program runs in its own folder, where it expects its data to be.
    moved = Path.cwd() != file.resolve().parent
    given = [str(Path(x).resolve()) if moved and x and os.path.lexists(x) else x for x in arguments]
    try:
        script = read_script(file.resolve(), name, given)
    except (InputError, OSError) as error:
        return GradientCheck("error", str(error), file=name)
    return replace(_check_in_worker(script, timeout, seed, cancelled), file=name)


def _check_in_worker(
    script: Script, timeout: float, seed: int, cancelled: Event | None = None
) -> GradientCheck:
    sources = [source.text for source in script.sources]
    project = project_of(script.path, script.path.parent, sources, script.arguments)
    job = partial(script_job, script, time.time() + 0.9 * timeout, seed)
    try:
        return run_isolated(job, project, timeout, cancelled)
    except WorkerError as error:
        return GradientCheck("error", str(error))


def _programs_in(folder: Path) -> Iterator[Path]:
    """Installed packages and hidden folders, which may be huge, are not entered."""

    def is_skipped(name: str) -> bool:
        return name.startswith((".", "__")) or name == "site-packages"

    for parent, folders, names in os.walk(folder):
        folders[:] = filterfalse(is_skipped, folders)
        files = (Path(parent, name) for name in filterfalse(is_skipped, names))
        yield from (file for file in files if file.suffix in SUFFIXES and file.is_file())
