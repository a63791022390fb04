"""Classifiers: each gives one logit per event."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.nn.batches import ParticleBatch

ACTIVATIONS = {"silu": nn.silu, "relu": nn.relu}


class MLP(nn.Module):
    """Dense layers of these `widths`.

    >>> MLP((8, 8)).init_with_output(jax.random.key(0), jnp.ones((5, 3)))[0].shape
    (5,)
    """

    widths: tuple[int, ...] = (64, 64)
    activation: str = "silu"

    @nn.compact
    def __call__(self, x: Float[Array, "events features"]) -> Float[Array, " events"]:
        for width in self.widths:
            x = ACTIVATIONS[self.activation](nn.Dense(width)(x))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(x)[:, 0]


class PFN(nn.Module):
    """A Particle Flow Network (arXiv:1810.05165): F(Σ Φ(particle), global features).

    `phi` and `widths` are the layers of Φ and F. In the sum, the first `pt_weighted` outputs of Φ count by the
    particle's share of the pT, as in an Energy Flow Network. An event with no particle sums to zero.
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
        # A plain sum is scaled to be of order one for a jet, like the other inputs of F.
        x *= jnp.where(jnp.arange(x.shape[1])[None] < self.pt_weighted, 3 * batch.share[:, None], 0.1)
        latent = jax.ops.segment_sum(x, batch.event, len(batch.features), indices_are_sorted=True)
        return MLP(self.widths, self.activation)(jnp.concatenate([latent, batch.features], axis=1))
