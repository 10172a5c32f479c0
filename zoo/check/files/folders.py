"""Checks many programs at once: a project's files, or a class's submissions."""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from threading import Event

from zoo.check.files import processes
from zoo.check.files.scripts import read_script
from zoo.check.files.unjudged import is_unattempted
from zoo.check.results import FolderCheck, GradientCheck
from zoo.errors import InputError

AnyPath = str | os.PathLike[str]
_VERDICTS = ("correct", "wrong")


def check_folder(
    path: AnyPath | Sequence[AnyPath],
    arguments: Sequence[str] = (),
    *,
    timeout: float = processes.TIMEOUT,
    seed: int = 0,
    exclude: Sequence[str] = (),
    shared: AnyPath | None = None,
    by_submission: bool = False,
) -> FolderCheck:
    """Runs `check_file` on every script and notebook in a folder and its subfolders.

    Args:
        path: The folder, or a list of files and folders. Hidden folders and installed packages
            are not entered.
        arguments: The command-line arguments of every program.
        timeout: The time limit for each file, in seconds.
        seed: Selects the parameter values at which the gradients are compared.
        exclude: Glob patterns for the files and folders to leave out.
        shared: A folder of helpers and data, which every program finds beside itself.
        by_submission: Whether to also give one result for each subfolder and loose file.

    Returns:
        The result of each file, and the worst verdict. A file with nothing to check is `"skipped"`.

    Raises:
        InputError: If a folder has no `.py` or `.ipynb` file, or if an option is out of range.

    Examples:
        >>> from pathlib import Path
        >>> Path("submissions").mkdir()
        >>> _ = Path("submissions/ada.py").write_text("print('no training yet')")
        >>> result = zoo.check_folder("submissions", by_submission=True)
        >>> result.files["ada.py"].verdict, result.submissions["ada.py"].verdict
        ('skipped', 'not attempted')
    """
    processes.validate(timeout, seed)
    is_one = isinstance(path, str | os.PathLike)
    paths = [path] if isinstance(path, str | os.PathLike) else path
    base = Path(paths[0]).expanduser() if is_one else Path()
    course = None if shared is None else Path(shared).expanduser().resolve()
    if course and not course.is_dir():
        raise InputError(f"There is no shared folder {shared}.")
    if not base.is_dir() or (by_submission and not is_one):
        raise InputError(f"{path} is not a folder.")
    if not all(Path(pattern).parts for pattern in exclude):
        raise InputError("A pattern to exclude is empty.")

    def is_wanted(name: str) -> bool:
        places = [(base / each).absolute() for each in (Path(name), *Path(name).parents[:-1])]
        is_shared = course and (base / name).resolve().is_relative_to(course)
        return not (is_shared or any(x.match(pattern) for x in places for pattern in exclude))

    found = (x.relative_to(base) if is_one else x for each in paths for x in _programs_in(each))
    names = list(filter(is_wanted, dict.fromkeys(file.as_posix() for file in found)))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool, cancelled = ThreadPoolExecutor(min(cores or 1, 8)), Event()

    def check(name: str) -> GradientCheck:
        return processes.check_program(
            base / name, name, arguments, timeout, seed, cancelled, shared=course, may_skip=True
        )

    try:
        files = _with_helpers_skipped(dict(zip(names, pool.map(check, names), strict=True)))
    finally:
        cancelled.set()  # Ctrl-C reaches only this thread
        pool.shutdown(cancel_futures=True)
    if not by_submission:
        return FolderCheck.of(files)
    imported = {name for each in files.values() for name in each.imported}
    entries = [x.name for x in base.iterdir() if x.is_dir() and not _is_hidden(x.name)]
    entries += [name for name in files if "/" not in name and name not in imported]
    students = filter(is_wanted, sorted(entries))
    handouts = set(map(_code, course.rglob("*") if course else ())) - {None}
    return FolderCheck.of(files, {x: _submission(x, files, base, handouts) for x in students})


def _programs_in(path: AnyPath) -> Iterator[Path]:
    if not (folder := Path(path).expanduser()).is_dir():
        yield processes.program_at(path)
        return
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = filterfalse(_is_hidden, folders)
        files += (Path(parent, name) for name in filterfalse(_is_hidden, names))
    if not (programs := [x for x in files if x.suffix in processes.SUFFIXES and x.is_file()]):
        raise InputError(f"There is no .py or .ipynb file in {os.fspath(path)!r}.")
    yield from sorted(programs)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__")) or name == "site-packages"


def _with_helpers_skipped(files: Mapping[str, GradientCheck]) -> dict[str, GradientCheck]:
    """A module that has no verdict of its own is covered by the program that imports it."""
    users = {x: name for name, r in files.items() if r.verdict in _VERDICTS for x in r.imported}
    return {
        name: GradientCheck("skipped", f"It was checked as part of {users[name]}.", file=name)
        if name in users and result.verdict not in _VERDICTS
        else result
        for name, result in files.items()
    }


def _submission(
    student: str, files: Mapping[str, GradientCheck], base: Path, handouts: Container[object]
) -> GradientCheck:
    """A file that is as it was handed out counts only if it runs the student's own code."""
    code = {name: _code(base / name) for name in files if name.split("/")[0] == student}
    written = {name for name in code if code[name] not in handouts}
    results = {name: files[name] for name in code if written & {name, *files[name].imported}}
    if all(is_unattempted(result, code[name]) for name, result in results.items()):
        return GradientCheck("not attempted", "No hand-written gradient was found.", file=student)
    return replace(FolderCheck.of(results).merged(), file=student)


def _code(file: Path) -> tuple[str, ...] | None:
    """A program's code, without a notebook's text and outputs, or None if it cannot be read."""
    try:
        sources = read_script(file, file.name).sources if file.suffix in processes.SUFFIXES else ()
    except (InputError, OSError):
        return None
    return tuple(filter(None, (source.text.strip() for source in sources)))
