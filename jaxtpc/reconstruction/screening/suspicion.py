"""The quick test that every event takes. It passes about 97% of those that the model fits."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.screening.bottom import BottomArray
from jaxtpc.reconstruction.screening.counts import Counts, ModelError

SIGMAS = 2.7
OUTLIER_SIGMAS = 4.5
DARK_BELOW = 5.0  # expected counts under which a tube may well see nothing


def is_suspect(detector: Detector, event: Event, mean: PerTopTube) -> Array:
    """Whether the areas, which should have this `mean` on top, show any sign that `diagnose` would find something."""
    (area, live), error = event.seen_on_top(detector), detector.tubes.model_error
    counts = Counts.of(detector, area, mean, live)
    variance = counts.variance(ModelError(error, 0 * error))
    square = (counts.seen - counts.expected) ** 2
    weight = counts.expected**2 / variance**2  # of the score test for a further model error
    scatter = (weight * (square - variance + counts.softening)).sum()
    contrast, contrast_variance = counts.contrast(error)
    faulty = (square > OUTLIER_SIGMAS**2 * (variance + counts.stray)) | (area <= 0) & (counts.expected > DARK_BELOW)
    # Written so that NaN fails.
    fits = scatter < SIGMAS * jnp.sqrt((weight**2 * variance * (2 * variance + 1)).sum())
    fits &= contrast**2 < SIGMAS**2 * contrast_variance
    bottom = BottomArray.of(detector, event, mean.sum())
    return ~fits | faulty.any() | bottom.hot.any() | bottom.significant
