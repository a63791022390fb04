"""Finding the other processes that `srun` or `mpirun` has started."""

import os
import zlib
from typing import Any

import jax

from jaxtpc.errors import InputError

PORTS = range(61440, 65536)  # above those that Linux hands out by itself
MPI_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"  # Open MPI's variable, and that of MPICH and Intel MPI


def connect() -> None:
    """Start `jax.distributed`. It is an error if this process would go on without some of those that were started."""
    try:
        jax.distributed.initialize(**open_mpi_settings())
    except ValueError as error:
        raise InputError(
            f"--distributed cannot find the other processes ({error}); start it with srun or Open MPI's mpirun"
        ) from error
    except (ImportError, RuntimeError) as error:
        if "mpi" not in str(error).lower():
            raise
        raise InputError(
            f"--distributed cannot find the other machines ({error}); install jaxtpc[mpi], or set "
            "JAX_COORDINATOR_ADDRESS to HOST:PORT, with the host of the first process"
        ) from error
    started = next((int(os.environ[name]) for name in MPI_SIZES if name in os.environ), None)
    if started not in (None, jax.process_count()):
        raise InputError(
            f"{started} processes were started, but --distributed joined {jax.process_count()}; use srun or Open MPI's "
            "mpirun, and check that mpi4py loads the library of that MPI"
        )


def open_mpi_settings() -> dict[str, Any]:
    """JAX asks mpi4py about Open MPI 5. That is needless on one machine, or where the coordinator's address is set."""
    try:
        size, rank, local_size, local_rank = (
            int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK")
        )
    except KeyError:
        return {}
    settings: dict[str, Any] = {"num_processes": size, "process_id": rank, "cluster_detection_method": "deactivate"}
    if "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        settings["local_device_ids"] = [local_rank]
    if "JAX_COORDINATOR_ADDRESS" in os.environ:
        return settings
    if local_size < size or not (job := os.environ.get("PMIX_NAMESPACE")):
        return {}
    address = f"127.0.0.1:{os.environ.get('JAX_COORDINATOR_PORT') or PORTS[zlib.crc32(job.encode()) % len(PORTS)]}"
    return settings | {"coordinator_address": address, "coordinator_bind_address": address}
