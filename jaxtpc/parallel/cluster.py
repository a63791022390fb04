"""Several processes that `jax.distributed` has joined. Each makes the same calls, and gets the whole result."""

import zlib
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any

import jax
import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.parallel.launchers import connect
from jaxtpc.parallel.programs import without_addresses

type Arrays = dict[str, np.ndarray]

BLOCK = 2**26  # bytes that a process sends at a time
FAILED = "failed"


def join() -> None:
    """Join the processes that SLURM or Open MPI has started."""
    connect()
    _gathered({})  # connects now: the first exchange does not wait long for a late process


def leads() -> bool:
    """Whether this is the process that writes the results."""
    return jax.process_index() == 0


def size() -> int:
    return jax.process_count()


def own_share(items: Any) -> Any:
    """This process's part of a list or an array."""
    start, end = (len(items) * (jax.process_index() + i) // size() for i in (0, 1))
    return items[start:end]


def check_same(inputs: Any) -> None:
    """Refuse a pytree that differs among the processes, since their results would be mixed."""
    if size() == 1:
        return
    checksum = 0
    for leaf in jax.tree.leaves(inputs):
        leaf = np.asarray(without_addresses(leaf) if isinstance(leaf, str) else leaf)
        checksum = zlib.crc32(f"{leaf.shape}".encode(), checksum)
        if not leaf.dtype.hasobject:
            checksum = zlib.crc32(leaf.ravel().view(np.uint8).data, checksum)
    if len({int(each["checksum"]) for each in _gathered({"checksum": checksum})}) > 1:
        raise InputError("the processes of this jax.distributed run were given different input; give each the same")


def _from_each(work: Callable[[], Arrays]) -> list[Arrays]:
    """What `work` gives in each process. An `InputError` in one is raised in all, so that none is left waiting."""
    if size() == 1:
        return [work()]
    try:
        own: Mapping[str, Any] = work()
    except InputError as error:
        own = {FAILED: str(error)}
    parts = _gathered(own)
    if failures := [str(part[FAILED]) for part in parts if FAILED in part]:
        raise InputError(failures[0])
    return parts


def end_to_end(work: Callable[[], Arrays]) -> Arrays:
    """The rows that `work` gives in each process, joined."""
    first, *others = parts = _from_each(work)
    return {name: np.concatenate([part[name] for part in parts]) for name in first} if others else first


def merged(work: Callable[[], Arrays]) -> Arrays:
    """The arrays that `work` gives in each process, under names of their own."""
    return {name: values for part in _from_each(work) for name, values in part.items()}


def leaders(tree: Any) -> Any:
    """The first process's copy of a pytree of numbers: rounding must not let the processes decide differently."""
    leaves, structure = jax.tree.flatten(tree)
    first = _gathered({str(i): leaf for i, leaf in enumerate(leaves)})[0]
    return jax.tree.unflatten(
        structure, [leaf if np.ndim(leaf) else np.asarray(leaf).item() for leaf in first.values()]
    )


def everywhere(condition: bool) -> bool:
    return all(each["holds"] for each in _gathered({"holds": condition}))


def _gathered(arrays: Mapping[str, Any]) -> list[Arrays]:
    """Each process's named arrays, of any shapes and types."""
    if size() == 1:
        return [dict(arrays)]
    from jax.experimental.multihost_utils import process_allgather

    np.savez(file := BytesIO(), **arrays)
    lengths = process_allgather(np.array([file.tell()], np.int64).view(np.int32)).view(np.int64).ravel()
    block = min(1 << int(lengths.max()).bit_length(), BLOCK)  # few sizes, and so few programs
    received = [BytesIO() for _ in lengths]
    file.seek(0)
    for start in range(0, lengths.max(), block):
        sent = process_allgather(np.frombuffer(file.read(block).ljust(block), np.uint8))
        for whole, part, length in zip(received, sent, lengths, strict=True):
            whole.write(part[: max(length - start, 0)])
    return [dict(np.load(BytesIO(whole.getvalue()))) for whole in received]
