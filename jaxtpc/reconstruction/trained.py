"""What a method works out once for each detector, kept in memory and, if it is a network, on disk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxtpc.detector import Detector
from jaxtpc.io.cache import cached_tree


@dataclass(frozen=True)
class Same:
    """A detector as the key of a cache in memory. Its large tables count by identity, which spares reading them."""

    detector: Detector = field(compare=False)
    leaves: tuple = field(init=False)

    def __post_init__(self) -> None:
        leaves = jax.tree.leaves(self.detector)
        object.__setattr__(self, "leaves", tuple(id(v) if v.size > 10_000 else np.asarray(v).tobytes() for v in leaves))


@lru_cache(4)
def trained(kind: str, train: Callable[[jax.Array, Detector], Any], same: Same, seed: int, settings: str) -> dict:
    """`train(key, detector)`, which is found again for the same `settings`."""
    inputs = same.detector, repr((seed, settings))
    return cached_tree(kind, inputs, lambda: train(jax.random.key(seed), same.detector))
