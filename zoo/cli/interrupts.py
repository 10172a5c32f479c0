"""Reliable handling of Ctrl-C, and of SIGTERM from a job scheduler.

Python raises KeyboardInterrupt wherever the program happens to be. A compiled module may swallow it
during an import, so in that case the process exits immediately; no file is being written at that
point. Python also discards it inside a finaliser or JAX's garbage collection callback, so in that
case the signal is sent again.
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
    replaced = {n: handler for n, handler in _DEFAULTS.items() if signal.getsignal(n) is handler}

    def unraisable(event: Any) -> None:
        if issubclass(event.exc_type, KeyboardInterrupt):
            number = event.exc_value.args[0] if event.exc_value.args else signal.SIGINT
            threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number]).start()
        else:
            default_hook(event)

    default_hook, sys.unraisablehook = sys.unraisablehook, unraisable
    for number in replaced:
        signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
        sys.unraisablehook = default_hook


def status_for(number: int) -> int:
    return 128 + number


def _interrupt(number: int, frame: FrameType | None) -> None:
    files = [caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)]
    if "<frozen importlib._bootstrap>" in files:
        prefix = _SHOW_CURSOR if os.isatty(2) else ""
        os.write(2, f"{prefix}{MESSAGE}\n".encode())
        os._exit(status_for(number))
    raise KeyboardInterrupt(number)
