"""Entries as files: written atomically, and read only if their checksum holds."""

import hashlib
import os
import shutil
import stat
import warnings
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
import numpy as np
from platformdirs import user_cache_path

from jaxtpc.errors import InputError
from jaxtpc.io.columns import Fields
from jaxtpc.io.files import writing
from jaxtpc.store.keys import described, key_for

SUFFIX = ".entry"
CHECKSUM_BYTES = 32
MOST_BYTES = 2**31  # in a cache folder; beyond that, the entries that have gone unused the longest are removed


class Store(NamedTuple):
    """The named entries in `folder` that belong to one `key`. A `cache` is private to its user, and bounded in size."""

    folder: Path
    key: str
    cache: bool = False

    @staticmethod
    def of(folder: Path, inputs: Any) -> "Store":
        return Store(folder, key_for(described(inputs)))

    def read(self, name: str) -> bytes | None:
        """None if the entry is missing or damaged, or if another user could have written to a cache."""
        with suppress(OSError), (path := self._path(name)).open("rb") as file:
            if self.cache and not (_is_private(self.folder.stat()) and _is_private(os.fstat(file.fileno()))):
                return None
            checksum, content = file.read(CHECKSUM_BYTES), file.read()
            if checksum == self._checksum(name, content):
                with suppress(OSError):
                    os.utime(path)
                return content
        return None

    def write(self, name: str, content: bytes) -> None:
        with suppress(InputError, OSError):  # a folder that cannot be written costs time, not the result
            self.folder.mkdir(0o700 if self.cache else 0o777, parents=True, exist_ok=True)
            if self.cache and not _is_private(self.folder.stat()):
                warnings.warn(f"jaxtpc keeps nothing in {self.folder}, since other users can write there", stacklevel=1)
                return
            with writing(self._path(name)) as temporary:
                temporary.touch(0o600 if self.cache else 0o666)
                temporary.write_bytes(self._checksum(name, content) + content)
            if self.cache:
                self._evict()

    def get(self, name: str) -> Fields | None:
        """Named arrays."""
        content = self.read(name)
        return None if content is None else dict(np.load(BytesIO(content)))

    def put(self, name: str, fields: Fields) -> None:
        np.savez(file := BytesIO(), allow_pickle=False, **fields)
        self.write(name, file.getvalue())

    def get_tree(self, name: str, like: Any) -> Any:
        """A pytree with the structure of `like`, or None."""
        fields = self.get(name)
        return jax.tree.unflatten(jax.tree.structure(like), jax.device_put(list(fields.values()))) if fields else None

    def put_tree(self, name: str, tree: Any) -> None:
        self.put(name, {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(tree))})

    def _path(self, name: str) -> Path:
        return self.folder / f"{self.key[:32]}-{quote(name, safe='')}{SUFFIX}"

    def _checksum(self, name: str, content: bytes) -> bytes:
        """It covers the key and the name too, so an entry cannot stand in for another."""
        digest = hashlib.sha256(f"{self.key} {name} ".encode())
        digest.update(content)
        return digest.digest()

    def _evict(self) -> None:
        total, entries = 0, {path: path.stat() for path in self.folder.glob(f"*{SUFFIX}")}
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
            total += entries[path].st_size
            if total > MOST_BYTES:
                path.unlink()


def cache_folder(kind: str) -> Path:
    return user_cache_path("jaxtpc") / kind


def checkpoints_for(output: Path) -> Path:
    """The hidden folder in which a command keeps its progress towards `output`."""
    return output.with_name(f".{output.name}.resume")


def finished(output: Path) -> None:
    shutil.rmtree(checkpoints_for(output), ignore_errors=True)


def _is_private(about: os.stat_result) -> bool:
    """Windows has no such bits; there a user's cache folder is private by its access list."""
    return os.name != "posix" or (about.st_uid == os.geteuid() and not about.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
