"""What is kept in the user's cache folder so that a second run starts quickly."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from platformdirs import user_cache_path

from jaxtpc.errors import InputError
from jaxtpc.io.columns import Fields
from jaxtpc.io.files import reading
from jaxtpc.io.tables import read_archive, write_archive


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, in the user's cache folder unless one is already chosen."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def cached_arrays(kind: str, inputs: Any, make: Callable[[], Fields]) -> Fields:
    """What `make` gives for a pytree of `inputs`. It is made again if the stored copy is missing or damaged."""
    digest = hashlib.sha256()
    for leaf in map(np.asarray, jax.tree.leaves(inputs)):
        digest.update(str(leaf.shape).encode() + leaf.tobytes())
    path = _folder() / kind / f"{digest.hexdigest()[:32]}.npz"
    with suppress(InputError), reading(path):
        return read_archive(path)[0]
    fields = make()
    with suppress(InputError, OSError):  # a folder that cannot be written costs time, not the result
        path.parent.mkdir(parents=True, exist_ok=True)
        write_archive(path, fields, {"kind": kind})
    return fields


def _folder() -> Path:
    return user_cache_path("jaxtpc")
