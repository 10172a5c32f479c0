"""Where JAX computes the reference values."""

from typing import Any

import jax

from zoo.errors import InputError


def float64_device() -> Any:
    """The CPU, or the accelerator if `JAX_PLATFORMS` leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = jax.local_devices()[0]
    if device.platform == "tpu":
        raise InputError("The check needs float64, which TPUs lack. Set JAX_PLATFORMS=tpu,cpu.")
    return device
