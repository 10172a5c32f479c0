"""Checks of files, folders and running notebooks. Each program gets a process and a time limit."""

import difflib
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from zoo.check.program.results import FolderCheck, ProgramCheck
from zoo.check.program.scripts import Script, read_script, without_magics
from zoo.check.tape.sources import Source
from zoo.errors import InputError

TIMEOUT = 60.0
SUFFIXES = (".py", ".ipynb")
_SAME_CELL = 0.8
"""How alike two inputs are if one is the other, edited and run again."""
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    **{"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", "MPLBACKEND": "Agg"},
    **{"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""},
}


def check_file(
    path: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    timeout: float = TIMEOUT,
    seed: int = 0,
) -> ProgramCheck:
    """Checks the backprop in a script or a notebook as it stands, and finds a fix if it can.

    The file is run, with `arguments` as its `sys.argv[1:]`. This is no sandbox.
    """
    _refuse_if_unfit(timeout, seed)
    name, file = os.fspath(path), Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {name!r}. Check its path, from {Path.cwd()}.")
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
    """`check_file` for each script and notebook in a folder, and in the folders within it."""
    _refuse_if_unfit(timeout, seed)
    folder = Path(path).expanduser()
    found = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if file.is_file())
    names = [
        file.as_posix()
        for file in found
        if file.suffix in SUFFIXES
        if not any(part.startswith((".", "__")) or part == "site-packages" for part in file.parts)
    ]
    if not names:
        raise InputError(f"There is no .py or .ipynb file in {os.fspath(path)!r}.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(min(cores or 1, 8)) as pool:
        results = pool.map(
            lambda name: _check(folder / name, name, arguments, timeout, seed), names
        )
        return FolderCheck.of(dict(zip(names, results, strict=True)))


def check_notebook(*, timeout: float = TIMEOUT, seed: int = 0) -> ProgramCheck:
    """Checks the cells that this notebook has run, which are numbered as in `In [n]`.

    They run again in another process, so the notebook's variables stay as they are.
    """
    _refuse_if_unfit(timeout, seed)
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
    return replace(_in_a_process(script, timeout, seed), file="notebook")


def _is_rerun(old: str, new: str) -> bool:
    heads = [
        [x.partition("(")[0] for x in text.split("\n") if x.startswith(("def ", "class "))]
        for text in (old, new)
    ]
    alike = difflib.SequenceMatcher(None, old.split(), new.split(), False).ratio() > _SAME_CELL
    return heads[0] == heads[1] and (alike or bool(heads[0]))


def _refuse_if_unfit(timeout: float, seed: int) -> None:
    if not (math.isfinite(timeout) and timeout > 0):
        raise InputError(f"The timeout is {timeout}. Give a number of seconds above 0.")
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give a whole number of 0 or more.")


def _check(
    file: Path, name: str, arguments: Sequence[str], timeout: float, seed: int
) -> ProgramCheck:
    # The program runs in its own folder, where it expects its data to be.
    moved = Path.cwd() != file.resolve().parent
    given = [str(Path(x).resolve()) if moved and x and os.path.lexists(x) else x for x in arguments]
    try:
        script = read_script(file.resolve(), name, given)
    except (InputError, OSError) as error:
        return ProgramCheck("error", str(error), file=name)
    return replace(_in_a_process(script, timeout, seed), file=name)


def _in_a_process(script: Script, timeout: float, seed: int) -> ProgramCheck:
    with tempfile.TemporaryDirectory(prefix="zoo-check-") as name:
        folder = Path(tmp := os.path.realpath(name))
        (folder / "task").write_bytes(pickle.dumps((script, 0.9 * timeout - 0.5, seed)))
        with (folder / "errors").open("wb") as errors:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "zoo.check.program.worker", str(folder)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd=script.path.parent,
                env=os.environ | _ENVIRONMENT | {"TMPDIR": tmp, "PYTHONPATH": _module_path()},
                start_new_session=True,
            )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return ProgramCheck("error", f"It was stopped at the time limit, {timeout:g} s.")
        finally:
            _end(process)
        if (folder / "result").exists():
            result: ProgramCheck = pickle.loads((folder / "result").read_bytes())
            return result
        last = (folder / "errors").read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return ProgramCheck("error", f"Its process ended with status {status}. {last}".strip())


def _module_path() -> str:
    """Absolute, since the process starts in another folder."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(str(Path(each).resolve()) for each in given)


def _end(process: "subprocess.Popen[bytes]") -> None:
    """With any processes that it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
    process.wait()
