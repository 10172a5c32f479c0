"""An H100 that XLA can compile for, although it is not there."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import jax
from jax.experimental import topologies

from zoo.engine import memory

_MEMORY_BYTES = 84_942_979_072
_DESCRIPTION = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  name: "NVIDIA H100 80GB HBM3"
  device_vendor: "NVIDIA Corporation"
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}

  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98

  device_memory_size: {_MEMORY_BYTES}
  memory_bandwidth: 3352320000000
  l2_cache_size: {50 << 20}
  shared_memory_per_core: {228 << 10}
  shared_memory_per_block: {48 << 10}
  shared_memory_per_block_optin: {227 << 10}
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536

  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  thread_dim_limit_x: 1024
  thread_dim_limit_y: 1024
  thread_dim_limit_z: 64
  block_dim_limit_x: {2**31 - 1}
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535

  driver_version: "13.0.0"
  runtime_version: "13.0.0"
  compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.10.0"
  cub_version: "3.1.2"
}}
"""


@contextmanager
def h100() -> Iterator[jax.Device]:
    """Makes the engine plan and compile for the H100. Everything else still runs on the CPU."""
    (device,) = topologies.get_topology_desc(
        "h100", "cuda", target_config=_DESCRIPTION, topology="1x1x1"
    ).devices
    with (
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        mock.patch.object(jax, "local_devices", lambda: [device]),
        # JAX allocates 75% of a card's memory.
        mock.patch.object(memory, "device_bytes", lambda device: int(0.75 * _MEMORY_BYTES)),
    ):
        yield device
