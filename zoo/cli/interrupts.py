"""Ctrl-C that always arrives. SIGTERM, as from a batch system, is treated the same.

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

MESSAGE = "Interrupted."
_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
_RETRY_SECONDS = 0.02
_SHOW_CURSOR = "\x1b[?25h"  # a progress bar hides it


@contextmanager
def reliable_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # A signal that the caller handles or ignores is left alone.
    taken = {n: handler for n, handler in _DEFAULTS.items() if signal.getsignal(n) is handler}

    def unraisable(event: Any) -> None:
        if issubclass(event.exc_type, KeyboardInterrupt):
            number = event.exc_value.args[0] if event.exc_value.args else signal.SIGINT
            threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number]).start()
        else:
            usual(event)

    usual, sys.unraisablehook = sys.unraisablehook, unraisable
    for number in taken:
        signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)
        sys.unraisablehook = usual


def status_for(number: int) -> int:
    return 128 + number


def _interrupt(number: int, frame: FrameType | None) -> None:
    files = [caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)]
    if "<frozen importlib._bootstrap>" in files:
        os.write(2, f"{_SHOW_CURSOR * os.isatty(2)}{MESSAGE}\n".encode())
        os._exit(status_for(number))
    raise KeyboardInterrupt(number)
