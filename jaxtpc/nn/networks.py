"""Networks. As classifiers, they give one logit per event."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtpc.nn.batches import ParticleBatch

SHARE_SCALE, COUNT_SCALE = 3.0, 0.1  # bring the two kinds of sum over a jet to order one, like the global features
CURVE_RANGE, CURVE_SCALE = 3.0, 0.15  # in standard deviations; and how fast the curves learn, against the layers


def _dense(width: int) -> nn.Dense:
    """With Flax's own initial weights, drawn as a vector: that compiles in half the time of a matrix."""

    def lecun_normal(key: Array, shape: Any, dtype: Any = None) -> Array:
        scaled = nn.initializers.variance_scaling(1 / shape[0], "fan_in", "truncated_normal")
        return jax.lax.optimization_barrier(scaled(key, (1, shape[0] * shape[1]), dtype)).reshape(shape)

    return nn.Dense(width, kernel_init=lecun_normal)


class Curves(nn.Module):
    """The sum of a piecewise linear function of each standard normal feature. It learns a narrow peak in a few
    hundred steps, where dense layers take many thousands."""

    pieces: int

    @nn.compact
    def __call__(self, x: Float[Array, "events features"]) -> Float[Array, " events"]:
        if not self.pieces * x.shape[1]:
            return jnp.zeros(len(x), x.dtype)
        heights = self.param("heights", nn.initializers.zeros, (x.shape[1], self.pieces + 1))
        # Adam moves each height about as fast as it is significant. Squaring keeps the peaks and shrinks the noise.
        heights = CURVE_SCALE * heights * (0.05 + abs(heights))
        place = jnp.clip((x + CURVE_RANGE) * (self.pieces / (2 * CURVE_RANGE)), 0, self.pieces - 1e-3)
        piece = place.astype(int)
        lines = jnp.stack([heights[:, :-1], jnp.diff(heights)], axis=-1).reshape(-1, 2)
        line = lines.at[piece + self.pieces * jnp.arange(x.shape[1], dtype=piece.dtype)[None]].get(
            mode="promise_in_bounds"
        )
        return (line[..., 0] + line[..., 1] * (place - piece.astype(place.dtype))).sum(axis=1)


class MLP(nn.Module):
    """Dense layers of these `widths`. `activation` names a function of `flax.linen`. With `outputs`, each event
    gets a vector of that length; otherwise a curve of so many `pieces` in each feature is added to the logit.

    >>> MLP((8, 8)).init_with_output(jax.random.key(0), jnp.ones((5, 3)))[0].shape
    (5,)
    """

    widths: tuple[int, ...] = (64, 64)
    activation: str = "silu"
    outputs: int | None = None
    pieces: int = 0

    @nn.compact
    def __call__(self, x: Float[Array, "events features"]) -> Float[Array, "events ..."]:
        curves = Curves(self.pieces)(x)
        for width in self.widths:
            x = getattr(nn, self.activation)(_dense(width)(x))
        x = nn.Dense(self.outputs or 1, kernel_init=nn.initializers.zeros)(x)
        return x if self.outputs else x[:, 0] + curves


class GatedResidualNetwork(nn.Module):
    """Residual blocks of gated linear units (arXiv:2002.05202), one for each of the `widths`. A gate multiplies its
    inputs, so it learns variances and correlations of the features sooner than an `MLP` does.

    >>> jax.eval_shape(GatedResidualNetwork((8, 8), 2).init_with_output, jax.random.key(0), jnp.ones((5, 3)))[0].shape
    (5, 2)
    """

    widths: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: Float[Array, "events features"]) -> Float[Array, "events outputs"]:
        x = nn.Dense(self.widths[0])(x)
        for width in self.widths:
            bounded = x * jax.lax.rsqrt(1 + (x**2).mean(axis=1, keepdims=True))
            gate, value = jnp.split(nn.Dense(2 * width)(bounded), 2, axis=1)
            x += nn.Dense(x.shape[1], kernel_init=nn.initializers.zeros)(nn.silu(gate) * value)
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(x)


class PFN(nn.Module):
    """A Particle Flow Network (arXiv:1810.05165): F(Σ Φ(particle), global features).

    `phi` and `widths` are the layers of Φ (always ReLU) and F. In the sum, the first `pt_weighted` outputs of Φ
    count by the particle's share of the pT, as in an Energy Flow Network.
    An event with no particle sums to zero. `outputs` and `pieces` are as for the `MLP`, on the global features.

    >>> batch = ParticleBatch(jnp.ones((2, 1)), jnp.ones((3, 4)), jnp.ones(3) / 3, event=jnp.array([1, 1, 1]))
    >>> PFN().init_with_output(jax.random.key(0), batch)[0].shape
    (2,)
    """

    phi: tuple[int, ...] = (32, 32)
    widths: tuple[int, ...] = (64, 64)
    activation: str = "silu"
    pt_weighted: int = 16
    outputs: int | None = None
    pieces: int = 0

    @nn.compact
    def __call__(self, batch: ParticleBatch) -> Float[Array, "events ..."]:
        x = batch.particles
        for width in self.phi:
            x = nn.relu(_dense(width)(x))
        x *= jnp.where(jnp.arange(x.shape[1])[None] < self.pt_weighted, SHARE_SCALE * batch.share[:, None], COUNT_SCALE)
        latent = jax.ops.segment_sum(x, batch.event, len(batch.features), indices_are_sorted=True)
        output = MLP(self.widths, self.activation, self.outputs)(jnp.concatenate([latent, batch.features], axis=1))
        return output if self.outputs else output + Curves(self.pieces)(batch.features)
