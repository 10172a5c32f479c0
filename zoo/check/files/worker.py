"""The process in which a user's code runs: `python -m zoo.check.files.worker SCRATCH`.

It reads a job from that folder, runs it in isolation, and leaves the result there.
"""

import io
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from zoo.check.files.isolation import Workspace, isolate


def _limit_memory() -> None:
    """An edit that broadcasts wrongly should fail, and not fill the machine."""
    if sys.platform == "linux":
        import resource

        half = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(
            resource.RLIMIT_DATA, (half if hard_limit < 0 else min(half, hard_limit), hard_limit)
        )


def _with_original_paths(result: Any, workspace: Workspace) -> Any:
    """A copy in which every string, at any depth, names the user's files and not their copies."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return value if type(value) is str else None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, text: str) -> str:
            return workspace.with_original_paths(text)

    Pickler(pickled := io.BytesIO()).dump(result)
    return Unpickler(io.BytesIO(pickled.getvalue())).load()


def main(scratch: Path) -> None:
    project = pickle.loads((scratch / "project").read_bytes())
    _limit_memory()
    workspace = isolate(project, scratch)
    job = pickle.loads((scratch / "job").read_bytes())  # only now: its imports may start threads
    result, failure = job(workspace)
    retry = workspace.retry_after(failure) if failure else None
    result = _with_original_paths(result, workspace)
    (scratch / "result").write_bytes(pickle.dumps((result, retry)))
    os._exit(0)  # the program may have left threads running


if __name__ == "__main__":
    main(Path(sys.argv[1]))
