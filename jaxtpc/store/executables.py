"""Compiled programs, which spare a later process both the tracing and the compiling."""

import copyreg
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src.config import enable_compilation_cache  # JAX has no public switch that is local to a thread
from jax._src.layout import AutoLayout
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jaxlib.xla_client import get_topology_for_devices

from jaxtpc.interpreter.routine import Routine
from jaxtpc.interpreter.translation import translated
from jaxtpc.store import entries
from jaxtpc.store.keys import ForeignCode, described, jax_settings, key_for

# JAX compares this marker by identity. With a copy of it, a loaded program's outputs could not be differentiated.
copyreg.pickle(type(AutoLayout), lambda _: "AutoLayout")


def executable(jitted: jax.stages.Wrapped, identity: Any, leaves: Sequence[Any], interpret: bool) -> Callable[..., Any]:
    """The function, compiled for arrays like the `leaves`, or if possible translated for NumPy to `interpret`. The
    `identity` says all that it computes, and how.

    A program is not stored if it runs a user's own code, or spans several processes.
    """
    placed = [leaf.sharding for leaf in leaves if isinstance(leaf, jax.Array)]
    if not all(sharding.is_fully_addressable for sharding in placed):
        return jitted
    try:
        description = described(identity), [*map(layout, leaves)], jax_settings(), _machine()
    except ForeignCode:
        return jitted
    store = entries.Store(_folder(), key_for(repr(description)), cache=True)
    if content := store.read("program"):
        return _loaded(content)
    if interpret and (routine := translated(jitted.trace(*leaves))):
        store.write("program", pickle.dumps(routine))
        return routine
    with enable_compilation_cache(False):  # an entry of JAX's own cache has no checksum
        compiled = jitted.lower(*leaves).compile()
    ids = [device.id for device in compiled.runtime_executable().local_devices()]  # type: ignore[union-attr]
    store.write("program", pickle.dumps((serialize(compiled), ids)))
    return compiled


def layout(leaf: Any) -> tuple[Any, ...]:
    """What a program needs to be the same in an argument: its shape and type, and the devices that hold it."""
    aval = jax.typeof(leaf)
    elsewhere = isinstance(leaf, jax.Array) and leaf.sharding.device_set != {jax.local_devices()[0]}
    where = (leaf.sharding, *sorted(device.id for device in leaf.devices())) if elsewhere else ()
    return aval.shape, aval.dtype, aval.weak_type, *where


def _loaded(content: bytes) -> Callable[..., Any]:
    """The content is a pickle, which is why it may come only from a private cache."""
    if isinstance(program := pickle.loads(content), Routine):
        return program
    (payload, inputs, outputs), ids = program
    if b"lapack_" in payload:  # JAX links LAPACK when it lowers a factorisation; without that, a call crashes
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
    devices = {device.id: device for device in jax.local_devices()}
    return deserialize_and_load(payload, inputs, outputs, execution_devices=[devices[i] for i in ids])


def _machine() -> list[Any]:
    """Machine code suits one model of processor, and the nodes of a cluster may share a home folder."""
    devices = jax.local_devices()
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    return [get_topology_for_devices(devices).fingerprint(), devices, devices[0].client.platform_version, flags]


def _folder() -> Path:
    """Inside JAX's own cache folder, if the user has chosen one on this machine and not at a URL."""
    chosen = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    return Path(chosen) / "jaxtpc" if chosen and "://" not in chosen else entries.cache_folder("programs")
