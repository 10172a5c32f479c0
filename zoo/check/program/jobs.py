"""What a worker runs. Each job returns its result, and the text of the program's failure or ""."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from zoo.check.program.files import check_script
from zoo.check.program.isolation import Workspace
from zoo.check.program.results import ProgramCheck
from zoo.check.program.scripts import Script
from zoo.check.tape.runs import Compile


def script_job(
    script: Script, end: float, seed: int, workspace: Workspace
) -> tuple[ProgramCheck, str]:
    """`end` is the time, by `time.time`, by which to have finished."""
    arguments = tuple(path_in_workspace(argument, workspace) for argument in script.arguments)
    path = workspace.path(script.path)
    workspace.restore()
    try:
        isolated = _IsolatedScript(path, script.sources, arguments, workspace=workspace)
        result = check_script(isolated, time.monotonic() + end - time.time(), seed)
    except Exception as error:  # the program's own failures are caught where it runs
        reason = f"The check itself failed on this program: {error!r}"
        result = ProgramCheck("inconclusive", reason)
    has_verdict = result.verdict in ("correct", "wrong")
    return result, "" if has_verdict else "\n".join([result.summary, *result.notes])


@dataclass(frozen=True)
class _IsolatedScript(Script):
    """Every run starts from the user's files as they are, whatever earlier runs did to them."""

    workspace: Workspace = field(kw_only=True)

    def execute(self, compile: Compile, failures: list[BaseException]) -> None:
        with _cpu_timer_paused():
            self.workspace.restore()
        super().execute(compile, failures)

    def relative_path(self, file: str) -> str:
        original = self.workspace.with_original_paths
        return os.path.relpath(original(file), original(f"{self.path.parent}{os.sep}"))


@contextmanager
def _cpu_timer_paused() -> Iterator[None]:
    """The timer that ends a run raises an exception, which must not leave a restore half done."""
    if not hasattr(signal, "setitimer"):
        yield
        return
    remaining = signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *remaining)


def path_in_workspace(argument: str, workspace: Workspace) -> str:
    is_path = Path(argument).is_absolute() and os.path.lexists(argument)
    return str(workspace.path(Path(os.path.realpath(argument)))) if is_path else argument
