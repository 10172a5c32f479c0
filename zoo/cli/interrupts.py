"""Ctrl-C that always arrives.

Python raises KeyboardInterrupt wherever the program happens to be. Inside an import, a compiled
module may swallow it or turn it into an ImportError. Inside a finaliser, or the callback that JAX
gives the garbage collector, Python itself discards it. In both cases it is sent again soon after.
"""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_RETRY_SECONDS = 0.02
_PATIENCE_SECONDS = 3.0
"""An import that takes longer, such as a user's whole script, is interrupted all the same."""


@contextmanager
def reliable_interrupts() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # the caller handles or ignores it
        return
    pending_since: list[float] = []

    def send() -> None:
        if pending_since:
            signal.raise_signal(signal.SIGINT)

    def send_again() -> None:
        pending_since.append(time.monotonic())
        timer = threading.Timer(_RETRY_SECONDS, send)
        timer.daemon = True
        timer.start()

    def interrupt(number: int, frame: FrameType | None) -> None:
        files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        waited = time.monotonic() - min(pending_since, default=time.monotonic())
        if waited < _PATIENCE_SECONDS and "<frozen importlib._bootstrap>" in files:
            return send_again()
        pending_since.clear()
        raise KeyboardInterrupt

    def unraisable(event: Any) -> None:
        if issubclass(event.exc_type, KeyboardInterrupt):
            send_again()
        else:
            usual(event)

    usual, sys.unraisablehook = sys.unraisablehook, unraisable
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
        if pending_since:
            raise KeyboardInterrupt
    finally:
        pending_since.clear()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = usual
