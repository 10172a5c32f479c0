"""The process in which one file is checked: `python -m zoo.check.program.worker FOLDER`.

It reads its task from that folder, and leaves its result there.
"""

import os
import pickle
import sys
import time
from pathlib import Path

from zoo.check.program.files import check_script
from zoo.check.program.results import ProgramCheck
from zoo.check.program.writes import divert_writes


def _limit_memory() -> None:
    """An edit that broadcasts wrongly should fail, and not fill the machine."""
    if sys.platform == "linux":
        import resource

        half = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
        most = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (half if most < 0 else min(half, most), most))


def main(folder: Path) -> None:
    script, seconds, seed = pickle.loads((folder / "task").read_bytes())
    _limit_memory()
    divert_writes(folder)
    try:
        result = check_script(script, time.monotonic() + seconds, seed)
    except Exception as error:  # the program's own failures are caught where it runs
        reason = f"The check itself failed on this program: {error!r}"
        result = ProgramCheck("inconclusive", reason)
    (folder / "result").write_bytes(pickle.dumps(result))
    os._exit(0)  # the program may have left threads running


if __name__ == "__main__":
    main(Path(sys.argv[1]))
