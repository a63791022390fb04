"""The conditions under which a part runs."""

from dataclasses import dataclass
from pathlib import Path


class Failure(Exception):
    """A case could not run. The message goes into its row."""


@dataclass(frozen=True)
class Bench:
    """`folder` is the part's scratch space, and `environments` holds the peers. Times are CPU time unless `wall`.
    With `warm`, processes use the user's own caches."""

    data: Path | None
    folder: Path
    environments: Path
    cores: tuple[int, ...]
    quick: bool = False
    wall: bool = False
    warm: bool = False

    def pick[T](self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def reference(self, name: str) -> Path:
        if self.data is None or not (self.data / name).exists():
            raise Failure(f"needs --data with {name}")
        return self.data / name
