"""What the TPC's networks share: features in, a mixture density out, and the range in which they were trained."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.inference.npe.density import Examples
from jaxtpc.inference.npe.trainer import Recipe, learnt
from jaxtpc.nn.mixture import TruncatedNormalMixture
from jaxtpc.parallel.keys import philox_key
from jaxtpc.parallel.programs import run

RAREST = 2e-5  # the share of the training events that lies beyond each end of a feature's range


@dataclass(frozen=True)
class Estimator:
    """A neural posterior of parameters within `bounds`, if any. Its weights are a dictionary, as `fit` gives it."""

    recipe: Recipe
    bounds: tuple[float, float] | None = None

    def posterior(self, weights: dict, features: Float[Array, " features"]) -> TruncatedNormalMixture:
        return self.recipe.density.mixture(weights["density"], (features - weights["mean"]) / weights["sd"])

    @staticmethod
    def untrained(weights: dict, features: Float[Array, " features"]) -> Array:
        """For each feature, whether it is outside the training range."""
        return ~((features >= weights["low"]) & (features <= weights["high"]))

    def fit(self, key: Array, features: np.ndarray, theta: np.ndarray) -> dict:
        """Examples that are not finite, such as events with no light, are left out."""
        finite = np.isfinite(features).all(axis=1) & np.isfinite(theta).all(axis=1)
        low, high = np.quantile(features[finite], [RAREST, 1 - RAREST], axis=0).astype("f")
        sd = np.maximum(features[finite].std(axis=0, dtype=float), 1e-2).astype("f")
        mean = features[finite].mean(axis=0, dtype=float).astype("f")
        density = run(self._trained, key, (np.clip(features, low, high) - mean) / sd, theta, finite)
        return {"density": density, "mean": mean, "sd": sd, "low": low - sd / 4, "high": high + sd / 4}

    def _trained(self, key: Array, features: Array, theta: Array, used: Array) -> dict:
        bounds = self.bounds and (jnp.full_like(theta, self.bounds[0]), jnp.full_like(theta, self.bounds[1]))
        return learnt(philox_key(key), self.recipe, Examples(features, theta, bounds), used)
