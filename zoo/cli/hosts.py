"""Connects the hosts of a distributed sweep, using a launcher's variables or the options."""

import ipaddress
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax

from zoo.config import Hosts
from zoo.engine.digest import digest
from zoo.errors import InputError
from zoo.support.files import write_bytes
from zoo.sweeps.hosts import POLL_SECONDS, SHARED_DIRECTORY_HINT

_STARTUP_TIMEOUT_SECONDS = 300
_SHUTDOWN_TIMEOUT_SECONDS = 7 * 24 * 3600
"""On exit, a host waits for the others. A dead host is detected by its missing heartbeat."""

_LAUNCHERS = (  # mpirun first, as it may run inside a Slurm job
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")),
    (
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
    ),
)
"""The environment variables for the process index, the process count and the job's name."""


class Launch(NamedTuple):
    name: str
    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]


def detect_launch(options: Hosts, env: Mapping[str, str]) -> Launch | None:
    """Returns the job's name, this host's index and the number of hosts.

    Returns None if JAX should detect the hosts itself, as it does on a TPU pod.
    """
    if {"coordinator", "hosts", "host_index"} <= options.keys():
        if options["host_index"] >= options["hosts"]:
            raise InputError("--host-index counts from 0, so it must be less than --hosts.")
        return Launch(options["coordinator"], options["host_index"], options["hosts"])
    for index, count, names in _LAUNCHERS:
        if index in env and count in env:
            return Launch(repr([env.get(name) for name in names]), int(env[index]), int(env[count]))
    return None


def join(options: Hosts, folder: Path) -> None:
    jax.config.update("jax_cpu_collectives_implementation", None)  # no arrays are exchanged
    jax.config.update("jax_enable_preemption_service", False)  # it would intercept SIGTERM
    launch, address, gpus = detect_launch(options, os.environ), options.get("coordinator"), None
    if launch:
        nodes, port = _exchange_addresses(launch, folder)
        address = address or f"{'127.0.0.1' if len(set(nodes)) == 1 else nodes[0]}:{port}"
        gpus = None if "host_index" in options else own_gpus(nodes, launch.index, os.environ)
    try:
        jax.distributed.initialize(
            address,
            launch.count if launch else options.get("hosts"),
            launch.index if launch else options.get("host_index"),
            local_device_ids=gpus,
            cluster_detection_method="deactivate" if launch else None,
            coordinator_bind_address=address and bind_address(address),
            heartbeat_timeout_seconds=20,
            shutdown_timeout_seconds=_SHUTDOWN_TIMEOUT_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"Cannot join the other hosts: {error} Launch with srun or mpirun, "
            "or give --coordinator, --hosts and --host-index."
        ) from None
    jax.local_devices()  # exchange the topology now, before slow data loading can time it out


def own_gpus(nodes: list[str], index: int, env: Mapping[str, str]) -> list[int] | None:
    """Divides a node's GPUs among its processes. None means all visible GPUs."""
    on_same_node = [host for host, node in enumerate(nodes) if node == nodes[index]]
    if len(on_same_node) == 1 or "SLURM_GPUS_PER_TASK" in env:
        return None
    listed = env.get("CUDA_VISIBLE_DEVICES")
    visible = _gpu_count() if listed is None else len(listed.split(","))
    if visible < len(on_same_node):  # the launcher has already assigned the GPUs
        return None
    return list(range(on_same_node.index(index), visible, len(on_same_node)))


def _gpu_count() -> int:
    """Asks the driver, because JAX cannot be started until the hosts have joined."""
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def bind_address(address: str) -> str:
    """Listens on every interface if the host's name resolves to loopback, as it does on Debian."""
    name, _, port = address.rpartition(":")
    try:
        resolved = socket.gethostbyname(name)
    except OSError:
        return address
    is_alias = name not in (resolved, "localhost") and ipaddress.ip_address(resolved).is_loopback
    return f"[::]:{port}" if is_alias else address


def _exchange_addresses(launch: Launch, folder: Path) -> tuple[list[str], int]:
    """Returns each host's node name and a free port on host 0, using files in `folder`."""
    files = [folder / f".host-{digest(launch.name)}-{host}" for host in range(launch.count)]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    write_bytes(files[launch.index], f"{socket.gethostname()} {port}".encode())
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    for host, file in enumerate(files):
        while not file.exists():
            if time.monotonic() > deadline:
                raise InputError(f"Host {host} did not write to {folder}. {SHARED_DIRECTORY_HINT}")
            time.sleep(POLL_SECONDS)
    nodes, ports = zip(*(file.read_text().split() for file in files), strict=True)
    return list(nodes), int(ports[0])
