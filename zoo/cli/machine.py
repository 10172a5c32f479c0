"""Global settings. Only the command line changes them; the library never does."""

import atexit
import contextlib
import gc
import os
import platform
import sys
from pathlib import Path

_MAX_CACHE_BYTES = 1 << 28


def cache_compilations() -> None:
    import jax

    from zoo.support.files import cache_folder

    if jax.config.values["jax_compilation_cache_dir"]:
        return
    with contextlib.suppress(OSError, RuntimeError):
        # Entries are machine code, so the directory is private and specific to this host.
        folder = cache_folder() / f"compiled-{platform.node()}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def clear_cache_if_corrupt(warning: str) -> bool:
    """Empties the cache if `warning` reports a corrupt entry, and returns whether it did.

    JAX never replaces such an entry, and would warn about it on every run.
    """
    if "persistent compilation cache" not in warning:
        return False
    folder = Path(sys.modules["jax"].config.values["jax_compilation_cache_dir"])
    if not folder.match("backprop-zoo/compiled-*"):  # the user configured this cache
        return False
    for entry in folder.glob("[!.]*"):
        with contextlib.suppress(OSError):
            entry.unlink()
    return True


def reduce_overhead() -> None:
    """Tunes the garbage collector and OpenBLAS. Call it before NumPy is imported."""
    # A full collection visits every imported object, so make them rare and skip those at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)
    # An idle thread spins for 2**n cycles. By default it keeps a core from XLA for 0.1 s.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def allocate_on_demand() -> None:
    """Stops JAX from taking 75% of a GPU's memory when it starts."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def has_joined_hosts() -> bool:
    return "jax" in sys.modules and bool(sys.modules["jax"].distributed.is_initialized())
