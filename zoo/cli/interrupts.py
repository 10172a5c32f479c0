"""Ctrl-C that always arrives.

Python raises KeyboardInterrupt wherever the program happens to be. Inside an import, a compiled
module may swallow it, so there the process ends at once: nothing is being written then. Inside a
finaliser, or JAX's callback of the garbage collector, Python discards it, so it is sent again.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

MESSAGE, STATUS = "Interrupted.", 130
_RETRY_SECONDS = 0.02
_SHOW_CURSOR = "\x1b[?25h"  # a progress bar hides it


@contextmanager
def reliable_interrupts() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # the caller handles or ignores it
        return

    def unraisable(event: Any) -> None:
        if issubclass(event.exc_type, KeyboardInterrupt):
            threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGINT]).start()
        else:
            usual(event)

    usual, sys.unraisablehook = sys.unraisablehook, unraisable
    signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = usual


def _interrupt(number: int, frame: FrameType | None) -> None:
    files = [caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)]
    if "<frozen importlib._bootstrap>" in files:
        os.write(2, f"{_SHOW_CURSOR * os.isatty(2)}{MESSAGE}\n".encode())
        os._exit(STATUS)
    raise KeyboardInterrupt
