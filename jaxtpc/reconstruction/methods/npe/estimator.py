"""What the two networks share: features in, a mixture density out, and the range in which they were trained."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.nn.mixture import TruncatedNormalMixture
from jaxtpc.nn.networks import MLP
from jaxtpc.nn.training import Schedule, train
from jaxtpc.parallel.keys import philox_key
from jaxtpc.parallel.programs import run

HELD_OUT = 4  # batches
RAREST = 2e-5  # the share of the training events that lies beyond each end of a feature's range


@dataclass(frozen=True)
class Estimator:
    """A mixture density network for the posterior of `dim` parameters within `bounds`, trained to minimise -E log q(θ |
    features) (arXiv:1605.06376). Its weights are a dictionary, as `fit` gives it.
    """

    widths: tuple[int, ...]
    components: int
    dim: int
    bounds: tuple[float, float]
    schedule: Schedule
    batch: int

    def posterior(self, weights: dict, features: Float[Array, " features"]) -> TruncatedNormalMixture:
        output = self._network.apply(weights["network"], ((features - weights["mean"]) / weights["sd"])[None])
        return TruncatedNormalMixture.of(jnp.asarray(output)[0], self.components, self.dim)

    @staticmethod
    def untrained(weights: dict, features: Float[Array, " features"]) -> Array:
        """For each feature, whether it is outside the training range."""
        return ~((features >= weights["low"]) & (features <= weights["high"]))

    def fit(self, key: Array, features: np.ndarray, theta: np.ndarray) -> dict:
        """Examples that are not finite, such as events with no light, are replaced by others."""
        finite = np.flatnonzero(np.isfinite(features).all(axis=1) & np.isfinite(theta).all(axis=1))
        low, high = np.quantile(features[finite], [RAREST, 1 - RAREST], axis=0).astype("f")
        sd = np.maximum(features[finite].std(axis=0, dtype=float), 1e-2).astype("f")
        scaling = {"mean": features[finite].mean(axis=0, dtype=float).astype("f"), "sd": sd}
        rows = np.resize(finite, (len(theta) // self.batch, self.batch))
        network = run(self._trained, key, scaling, (np.clip(features[rows], low, high), theta[rows]))
        return scaling | {"network": network, "low": low - sd / 4, "high": high + sd / 4}

    def _trained(self, key: Array, scaling: dict, batches: tuple[Array, Array]) -> Any:
        def loss(network: Any, batch: tuple[Array, Array]) -> Array:
            def one(features: Array, theta: Array) -> Array:
                return -self.posterior(scaling | {"network": network}, features).log_prob(theta, *self.bounds)

            return jax.vmap(one)(*batch).mean()

        start_key, order_key = jax.random.split(philox_key(key))
        training, held_out = (tuple(field[rows] for field in batches) for rows in (np.s_[HELD_OUT:], np.s_[:HELD_OUT]))
        start = self._network.init(start_key, batches[0][0])
        return train(order_key, loss, start, training, held_out, self.schedule, noise=jnp.inf)[0]

    @property
    def _network(self) -> MLP:
        return MLP(self.widths, outputs=TruncatedNormalMixture.size(self.components, self.dim))
