"""A mixture density network (Bishop, 1994) on a product of intervals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.nn.mixture import TruncatedNormalMixture
from jaxtpc.nn.networks import MLP, GatedResidualNetwork

SLOPE_SCALE = 0.3  # the slopes are many and mostly noise, so they learn slowly

type Weights = dict[str, Any]
"""The `network`'s; a `linear` skip connection to all the means; and a `widening` of all log scales."""


class Examples(NamedTuple):
    """The network's inputs, and the point that it should expect between the bounds, if there are any."""

    features: Float[Array, "*rows summaries"]
    point: Float[Array, "*rows dim"]
    bounds: tuple[Float[Array, "*rows dim"], Float[Array, "*rows dim"]] | None = None


@jax.tree_util.register_static
@dataclass(frozen=True)
class MixtureDensityNetwork:
    """An `MLP` of these `widths`, or a `GatedResidualNetwork`, that gives so many `components` in `dim` dimensions."""

    widths: tuple[int, ...]
    components: int
    dim: int
    is_gated: bool = False

    def init(self, key: Array, inputs: int) -> Weights:
        network = self._network.init(key, jnp.zeros((1, inputs)))
        weights = {"network": network, "linear": jnp.zeros((inputs, self.dim)), "widening": jnp.zeros(())}
        return jax.tree.map(lambda leaf: leaf.astype(float), weights)

    def mixture(self, weights: Weights, features: Float[Array, " summaries"]) -> TruncatedNormalMixture:
        vector = jnp.asarray(self._network.apply(weights["network"], features[None]))[0]
        log_weights, means, log_scales, slopes = TruncatedNormalMixture.of(vector, self.components, self.dim)
        log_scales += jax.lax.stop_gradient(weights["widening"])
        return TruncatedNormalMixture(
            log_weights, means + (features @ weights["linear"])[None], log_scales, SLOPE_SCALE * slopes
        )

    def loss(self, weights: Weights, examples: Examples, evenness: Array | float = 0.0) -> Float[Array, ""]:
        """The mean negative log-likelihood, -E log q(θ | s). `evenness` weighs a Dirichlet prior on the components'
        weights, which keeps them all in use."""

        def log_prob(features: Array, point: Array, bounds: tuple[Array, Array] | None) -> Array:
            mixture = self.mixture(weights, features)
            return mixture.log_prob(point, *(bounds or (-jnp.inf, jnp.inf))) + evenness * mixture.log_weights.mean()

        return -jax.vmap(log_prob)(*examples).mean()

    @property
    def _network(self) -> MLP | GatedResidualNetwork:
        outputs = TruncatedNormalMixture.size(self.components, self.dim)
        return GatedResidualNetwork(self.widths, outputs) if self.is_gated else MLP(self.widths, outputs=outputs)
