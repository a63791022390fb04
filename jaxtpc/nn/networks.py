"""Networks. As classifiers, they give one logit per event."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.nn.batches import ParticleBatch

SHARE_SCALE, COUNT_SCALE = 3.0, 0.1  # bring the two kinds of sum over a jet to order one, like the global features


class MLP(nn.Module):
    """Dense layers of these `widths`. `activation` names a function of `flax.linen`. With `outputs`, each event
    gets a vector of that length.

    >>> MLP((8, 8)).init_with_output(jax.random.key(0), jnp.ones((5, 3)))[0].shape
    (5,)
    """

    widths: tuple[int, ...] = (64, 64)
    activation: str = "silu"
    outputs: int | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "events features"]) -> Float[Array, "events ..."]:
        for width in self.widths:
            x = getattr(nn, self.activation)(nn.Dense(width)(x))
        x = nn.Dense(self.outputs or 1, kernel_init=nn.initializers.zeros)(x)
        return x if self.outputs else x[:, 0]


class PFN(nn.Module):
    """A Particle Flow Network (arXiv:1810.05165): F(Σ Φ(particle), global features).

    `phi` and `widths` are the layers of Φ (always ReLU) and F. In the sum, the first `pt_weighted` outputs of Φ
    count by the particle's share of the pT, as in an Energy Flow Network.
    An event with no particle sums to zero.

    >>> batch = ParticleBatch(jnp.ones((2, 1)), jnp.ones((3, 4)), jnp.ones(3) / 3, event=jnp.array([1, 1, 1]))
    >>> PFN().init_with_output(jax.random.key(0), batch)[0].shape
    (2,)
    """

    phi: tuple[int, ...] = (32, 32)
    widths: tuple[int, ...] = (64, 64)
    activation: str = "silu"
    pt_weighted: int = 16

    @nn.compact
    def __call__(self, batch: ParticleBatch) -> Float[Array, " events"]:
        x = batch.particles
        for width in self.phi:
            x = nn.relu(nn.Dense(width)(x))
        x *= jnp.where(jnp.arange(x.shape[1])[None] < self.pt_weighted, SHARE_SCALE * batch.share[:, None], COUNT_SCALE)
        latent = jax.ops.segment_sum(x, batch.event, len(batch.features), indices_are_sorted=True)
        return MLP(self.widths, self.activation)(jnp.concatenate([latent, batch.features], axis=1))
