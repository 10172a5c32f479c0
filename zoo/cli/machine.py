"""JAX's global settings, which the command may change and the library may not."""

import contextlib
import os
import platform
import sys
from pathlib import Path

_CACHE_BYTES = 1 << 28


def cache_compilations() -> None:
    import jax

    from zoo.files import cache_folder

    if jax.config.values["jax_compilation_cache_dir"]:
        return
    with contextlib.suppress(OSError, RuntimeError):
        # Entries are machine code. So the folder is private, and is not shared between hosts.
        folder = cache_folder() / f"compiled-{platform.node()}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def mends_cache(warning: str) -> bool:
    """JAX warns of a damaged entry at each use and never replaces it, so the cache is emptied."""
    if "persistent compilation cache" not in warning:
        return False
    folder = Path(sys.modules["jax"].config.values["jax_compilation_cache_dir"])
    if not folder.match("backprop-zoo/compiled-*"):  # the user's own
        return False
    for entry in folder.glob("[!.]*"):
        with contextlib.suppress(OSError):
            entry.unlink()
    return True


def use_every_core() -> None:
    """One CPU device runs small programs on one core, so ask for a device for each."""
    import jax
    import joblib

    if jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())  # within a container's limit


def has_joined_hosts() -> bool:
    return "jax" in sys.modules and bool(sys.modules["jax"].distributed.is_initialized())
