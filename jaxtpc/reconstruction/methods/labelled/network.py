"""A network that was trained on labelled events, and its file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxtpc.detector.api import Detector
from jaxtpc.errors import InputError
from jaxtpc.io.arrays import read_archive, write_archive
from jaxtpc.io.files import reading

KIND = "tpc-network"
PARTS = {"summariser", "response", "envelope", "estimator", "alive", "uses_depth", "detector"}


@dataclass(frozen=True, repr=False, eq=False)
class TpcNetwork:
    """A network from `train`, for use in `reconstruct(events, detector, "npe", network=...)`.

    `scores` describes the held-out events, in thirds by true charge and in total. It gives the fraction that is `ok`,
    and for those the mean position `error` (cm), the `charge_bias`, and the `coverage` (x and y) and `charge_coverage`
    of the 95% intervals.
    """

    arrays: dict[str, Any]
    scores: pd.DataFrame

    def __repr__(self) -> str:
        """It differs whenever the network does, so that no checkpoint outlives it."""
        values = b"".join(np.asarray(array).tobytes() for _, array in sorted(flatten_dict(self.arrays).items()))
        return f"TpcNetwork({hashlib.sha256(values).hexdigest()[:16]})"

    def save(self, path: str | Path) -> None:
        """Write an `.npz` file of plain arrays, atomically."""
        metadata = {"kind": KIND, "scores": self.scores.to_dict("split")}
        write_archive(Path(path), flatten_dict(self.arrays, sep="/"), metadata)

    @staticmethod
    def load(source: "TpcNetwork | str | Path") -> "TpcNetwork":
        """Read what `save` or `jaxtpc train` wrote."""
        if isinstance(source, TpcNetwork):
            return source
        if not isinstance(source, str | Path):
            raise InputError(f"network is a {type(source).__name__}; give what jaxtpc.train returns, or its file")
        with reading(Path(source)):
            fields, metadata = read_archive(Path(source))
            arrays = unflatten_dict(fields, sep="/")
            if metadata.get("kind") != KIND or arrays.keys() != PARTS:
                raise InputError("is not a network of the TPC; make one with jaxtpc train")
            return TpcNetwork(arrays, pd.DataFrame(**metadata["scores"]))

    def check_detector(self, detector: Detector) -> None:
        for name, values in readings_of(detector).items():
            trained = self.arrays["detector"][name]
            if trained.shape != values.shape or not np.allclose(trained, values, rtol=1e-4, atol=1e-6):
                raise InputError(f"the network was trained for a detector with another {name}; give that detector")


def readings_of(detector: Detector) -> dict[str, np.ndarray]:
    """All of a detector that such a network depends on."""
    tubes = detector.tubes
    readings = {
        "layout of tubes": tubes.position,
        "size": [detector.radius, detector.drift_length],
        "drift": [detector.drift_offset, detector.drift_time(detector.drift_length)],
        "top fraction": detector.top_fraction,
        "response of its tubes": [tubes.true_area(jnp.full(len(tubes), area, jnp.float32)) for area in (1, 1e4)],
        "noise": np.r_[tubes.dispersion, tubes.model_error, tubes.afterpulse_dispersion],
    }
    return {name: np.asarray(values, np.float32) for name, values in readings.items()}
