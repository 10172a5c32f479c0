"""Runs a script's check in a worker's isolated workspace."""

import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from zoo.check.files.checking import check_script
from zoo.check.files.isolation import Workspace
from zoo.check.files.scripts import Script
from zoo.check.results import GradientCheck
from zoo.check.tape.recorder import Recorder
from zoo.check.tape.runs import Compile, interrupted_after


def script_job(
    script: Script, shared: Path | None, end: float, seed: int, workspace: Workspace
) -> tuple[GradientCheck, str]:
    """Returns the result, and the text of any failure. `end` is the deadline, by `time.time`."""
    arguments = tuple(path_in_workspace(argument, workspace) for argument in script.arguments)
    moved = replace(script, path=workspace.path(script.path), arguments=arguments)
    isolated = _IsolatedScript(**vars(moved), workspace=workspace, shared=shared)
    workspace.restore()
    try:
        result = check_script(isolated, time.monotonic() + end - time.time(), seed)
    except Exception as error:  # the program's own failures are caught where it runs
        reason = f"The check itself failed on this program: {error!r}"
        result = GradientCheck("inconclusive", reason)
    result = replace(result, imported=tuple(sorted(isolated.imported)))
    has_verdict = result.verdict in ("correct", "wrong")
    return result, "" if has_verdict else "\n".join([result.summary, *result.notes])


@dataclass(frozen=True)
class _IsolatedScript(Script):
    """Every run starts from the user's files as they are, whatever earlier runs did to them."""

    workspace: Workspace = field(kw_only=True)
    shared: Path | None = field(kw_only=True)
    imported: set[str] = field(default_factory=set, compare=False)

    def execute(self, compile: Compile, recorder: Recorder) -> None:
        with interrupted_after(1e6):  # the time limit must not leave a restore half done
            self.workspace.restore()
            if self.shared:
                _link_missing(self.workspace.path(self.shared), self.path.parent)
        super().execute(compile, recorder)

    def name_of(self, file: str) -> str:
        self.imported.add(name := super().name_of(file))
        return name

    def relative_path(self, file: str) -> str:
        original = self.workspace.with_original_paths
        return os.path.relpath(original(file), original(f"{self.path.parent}{os.sep}"))


def _link_missing(shared: Path, folder: Path) -> None:
    for entry in shared.iterdir():
        if not os.path.lexists(own := folder / entry.name):
            own.symlink_to(entry)
        elif entry.is_dir() and own.is_dir() and not own.is_symlink():
            _link_missing(entry, own)


def path_in_workspace(argument: str, workspace: Workspace) -> str:
    is_path = Path(argument).is_absolute() and os.path.lexists(argument)
    return str(workspace.path(Path(os.path.realpath(argument)))) if is_path else argument
