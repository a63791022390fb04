"""pax's TopPatternFit, an event at a time."""

import numpy as np

from benchmarks.peers.exchange import serve, timed
from benchmarks.peers.numpy_models import NumpyDetector


def scan(areas: np.ndarray, **arrays: np.ndarray) -> dict:
    detector = NumpyDetector(**arrays)
    positions, seconds = zip(
        *(timed(lambda: list(map(detector.top_pattern_fit, areas))) for _ in range(3)), strict=True
    )
    x, y = np.transpose(positions[0])
    return {"x": x, "y": y, "seconds": min(seconds)}


if __name__ == "__main__":
    serve(scan)
