"""What is kept so that a second run starts quickly, or goes on where the first one ended."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
import numpy as np
from platformdirs import user_cache_path

from jaxtpc.errors import InputError
from jaxtpc.io.arrays import read_archive, write_archive
from jaxtpc.io.columns import Fields
from jaxtpc.io.files import reading


class Store(NamedTuple):
    """Named arrays in a `folder`, which are found again only for the same inputs and versions."""

    folder: Path
    digest: str

    @staticmethod
    def of(folder: Path, inputs: Any) -> "Store":
        digest = hashlib.sha256(f"{version('jaxtpc')} {jax.__version__}".encode())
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

    def get_tree(self, name: str, like: Any) -> Any:
        """A pytree with the structure of `like`, or None."""
        fields = self.get(name)
        return jax.tree.unflatten(jax.tree.structure(like), jax.device_put(list(fields.values()))) if fields else None

    def put_tree(self, name: str, tree: Any) -> None:
        self.put(name, {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(tree))})

    def _path(self, name: str) -> Path:
        return self.folder / f"{self.digest}-{quote(name, safe='')}.npz"


def checkpoints_for(output: Path) -> Path:
    """The hidden folder in which a command keeps its progress towards `output`."""
    return output.with_name(f".{output.name}.resume")


def finished(output: Path) -> None:
    shutil.rmtree(checkpoints_for(output), ignore_errors=True)


def cached_tree(kind: str, inputs: Any, make: Callable[[], dict]) -> dict:
    """The nested dictionaries of arrays that `make` gives for a pytree of `inputs`, from the user's cache if there."""
    from flax.traverse_util import flatten_dict, unflatten_dict  # slow to import

    store = Store.of(cache_folder() / kind, inputs)
    if (fields := store.get(kind)) is None:
        store.put(kind, fields := flatten_dict(jax.device_get(make()), sep="/"))
    return jax.device_put(unflatten_dict(fields, sep="/"))


def cache_folder() -> Path:
    return user_cache_path("jaxtpc")
