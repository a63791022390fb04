"""What is kept so that a second run starts quickly, or goes on where the first one ended."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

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


class Store(NamedTuple):
    """Named arrays in a `folder`, which are found again only for the same inputs."""

    folder: Path
    digest: str

    @staticmethod
    def of(folder: Path, inputs: Any) -> "Store":
        digest = hashlib.sha256()
        for leaf in map(np.asarray, jax.tree.leaves(inputs)):
            digest.update(str(leaf.shape).encode())
            digest.update(leaf.ravel().view(np.uint8).data)
        return Store(folder, digest.hexdigest()[:32])

    def get(self, name: str) -> Fields | None:
        """None if the stored copy is missing or damaged."""
        with suppress(InputError), reading(path := self._path(name)):
            return read_archive(path)[0]
        return None

    def put(self, name: str, fields: Fields) -> None:
        with suppress(InputError, OSError):  # a folder that cannot be written costs time, not the result
            self.folder.mkdir(parents=True, exist_ok=True)
            write_archive(self._path(name), fields, {"kind": name})

    def _path(self, name: str) -> Path:
        return self.folder / f"{self.digest}-{quote(name, safe='')}.npz"


def cached_tree(kind: str, inputs: Any, make: Callable[[], dict]) -> dict:
    """The nested dictionaries of arrays that `make` gives for a pytree of `inputs`, from the user's cache if there."""
    from flax.traverse_util import flatten_dict, unflatten_dict  # slow to import

    store = Store.of(_folder() / kind, inputs)
    if (fields := store.get(kind)) is None:
        store.put(kind, fields := flatten_dict(jax.device_get(make()), sep="/"))
    return jax.device_put(unflatten_dict(fields, sep="/"))


def _folder() -> Path:
    return user_cache_path("jaxtpc")
