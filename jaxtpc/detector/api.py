"""`Detector`: the forward model, with the ways to load and save it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax

from jaxtpc.detector.files import config, maps, saving
from jaxtpc.detector.physics import geometry
from jaxtpc.detector.physics.model import ForwardModel


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Detector(ForwardModel):
    """A dual-phase TPC. Every number in it is a leaf, so `jax.grad` works with respect to all of them.

    Lengths are in cm and times in ns; depth is measured down from the liquid's surface (z = -depth).
    Its methods take one point; use `jax.vmap` for many. It and all its parts are frozen dataclasses, which
    `dataclasses.replace` changes.

    >>> detector = Detector.load("xenon1t")
    >>> len(detector.tubes), detector.tubes.n_top
    (248, 127)
    """

    @staticmethod
    def load(source: "str | Path | Detector" = "xenon1t") -> "Detector":
        """A built-in detector by name, or the one that a TOML file, or a folder from `save`, describes."""
        return source if isinstance(source, Detector) else config.load(Detector, source)

    def with_geometry(self, height: Any = None, positions: Any = None) -> Self:
        """With the top tubes at another `height` above the S2, or at other `positions` (tubes, 2), both in cm.

        The light that they collect follows from their solid angles, so the light yield, `photons_per_electron` and
        `top_fraction` change with the pattern. The present height is `pattern.width`. It is differentiable.

        >>> round(float(Detector.load("xenon1t").with_geometry(height=20.0).photons_per_electron))
        22
        """
        return geometry.with_geometry(self, height, positions)

    def save(self, folder: str | Path) -> Path:
        """Write a folder that `load` reads, and give the path of its `detector.toml`."""
        return saving.save(self, Path(folder))

    def with_maps(
        self, pattern: Any = None, light_yield: Any = None, distortion: Any = None, s1_collection: Any = None
    ) -> Self:
        """With other maps: each a file's path, one of straxen's `InterpolatingMap`s, or a dictionary with its keys.

        >>> flat = {"coordinate_system": [["x", [-50, 50, 2]], ["y", [-50, 50, 2]]], "map": [[2, 2], [2, 2]]}
        >>> float(Detector.load("xenon1t").with_maps(light_yield=flat).photons(0.0, 0.0))
        46.0
        """
        return maps.with_maps(
            self, pattern=pattern, light_yield=light_yield, distortion=distortion, s1_collection=s1_collection
        )
