"""Runs `python -m ARGUMENTS`, and then prints its seconds and its peak memory in bytes.

A process inherits its parent's peak memory, so it is started from this small one.
"""

import resource
import subprocess
import sys
import time


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", *sys.argv[1:]], check=True)
    print([time.perf_counter() - began, peak_bytes(resource.RUSAGE_CHILDREN)])
