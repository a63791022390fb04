"""Each tube's weight in the fit of a pattern: an M-estimator (Huber, 1964) whose coefficients are learned.

The plain weight is divided by 1 + Σ c_k f_k. The terms f_k grow in faint tubes, where stray light and thresholds
matter; in bright ones; and with a tube's own excess or deficit. A small network gives the c_k from the event's size.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.nn.networks import MLP
from jaxtpc.reconstruction.pattern.fit import HitPattern, LocalFit, fisher_scoring_step

CONTEXT, HIDDEN, TERMS = 2, 8, 5
NETWORK = MLP((HIDDEN,), "tanh", outputs=TERMS)
LOG_START = -4.0  # of each coefficient: training starts close to the plain fit


class Linearised(NamedTuple):
    """An event's top `area` and plain `pattern`, beside a table's node at (`x`, `y`): its shares of the light and their
    slopes; and the shares at the present estimate, `light`, of which the live tubes have `live_light`."""

    area: PerTopTube
    pattern: HitPattern
    x: Scalar
    y: Scalar
    share: PerTopTube
    slope_x: PerTopTube
    slope_y: PerTopTube
    light: PerTopTube
    live_light: Scalar
    model_error: Scalar

    def fit(self, detector: Detector, pattern: HitPattern) -> LocalFit:
        """One step of least squares, with the weights of this pattern."""
        return fisher_scoring_step(detector, pattern, self.x, self.y, self.share, self.slope_x, self.slope_y)


def first_weights(random: np.random.Generator) -> Any:
    """The network's, before training."""
    return _weights(random.normal(0, CONTEXT**-0.5, (CONTEXT, HIDDEN)), 0)


def plain_weights() -> Any:
    """The network's that leave the plain fit as it is."""
    return _weights(np.zeros((CONTEXT, HIDDEN)), -np.inf)


def _weights(first_kernel: np.ndarray, last_bias: float) -> Any:
    first = {"bias": np.zeros(HIDDEN, "f"), "kernel": first_kernel.astype("f")}
    last = {"bias": np.full(TERMS, last_bias, "f"), "kernel": np.zeros((HIDDEN, TERMS), "f")}
    return {"params": {"Dense_0": first, "Dense_1": last}}


def reweighted(detector: Detector, weights: Any, at: Linearised, learned: Array | bool = True) -> HitPattern:
    """The pattern with the `learned` weights, or else with the plain ones."""
    if learned is False:
        return at.pattern
    total, dispersion = at.area.sum() / at.live_light, detector.tubes.dispersion
    context = jnp.stack([jnp.log(total) / 2 - 3, 5 * at.model_error])
    with jax.default_matmul_precision("highest"):
        coefficients = jnp.exp(jnp.asarray(NETWORK.apply(weights, context[None]))[0] + LOG_START)
    faint, fainter, bright, excess, deficit = jnp.where(learned, coefficients, 0)
    brightness, mean = len(at.area) * at.light, total * at.light
    chi2 = (at.area - mean) ** 2 / (dispersion * (mean + 1) + (at.model_error * mean) ** 2)
    faintness: Array = 1 / (brightness + 0.02)
    variance = 1 + (faint + 0.1 * fainter * faintness) * faintness + 0.1 * bright * brightness
    factor = 1 / (variance + jnp.where(at.area > mean, excess, deficit) * chi2)
    return HitPattern(*(factor * field for field in at.pattern))
