"""A mixture density network (Bishop, 1994) on a product of intervals, and its training."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from jaxtpc.nn.mixture import TruncatedNormalMixture
from jaxtpc.nn.networks import MLP
from jaxtpc.nn.training import Schedule, train

WIDTHS = (64, 64, 64)
SLOPE_SCALE = 0.3  # the slopes are many and mostly noise, so they learn slowly
WEIGHT_DECAYS = (300.0, 8.0, 0.1)  # precisions of the weights' prior: for a linear model, a smooth one and a sharp one
WIDENINGS = np.linspace(0, 0.5, 11).tolist()
LEARNING_RATE, MAX_GRADIENT_NORM = 1e-2, 2.0


class Examples(NamedTuple):
    """The network's inputs, and the point that it should expect between the bounds."""

    features: Float[Array, "*rows summaries"]
    point: Float[Array, "*rows dim"]
    low: Float[Array, "*rows dim"]
    high: Float[Array, "*rows dim"]


class MixtureDensityNetwork(NamedTuple):
    """An `MLP`'s weights, a `linear` skip connection to all the means, and a `widening` of all log scales."""

    weights: Any
    linear: Float[Array, "summaries dim"]
    widening: Float[Array, ""]

    def mixture(self, features: Float[Array, " summaries"]) -> TruncatedNormalMixture:
        dim = self.linear.shape[1]
        vector = jnp.asarray(_network(dim).apply(self.weights, features[None]))[0]
        log_weights, means, log_scales, slopes = TruncatedNormalMixture.of(vector, _components(dim), dim)
        log_scales += jax.lax.stop_gradient(self.widening)
        return TruncatedNormalMixture(
            log_weights, means + (features @ self.linear)[None], log_scales, SLOPE_SCALE * slopes
        )

    def loss(self, examples: Examples) -> Float[Array, ""]:
        """The mean negative log-likelihood, -E log q(θ | s)."""
        return -jax.vmap(lambda features, *rest: self.mixture(features).log_prob(*rest))(*examples).mean()


class _Clipped(Schedule):
    """Gradient clipping: a point far from a narrow component has a gradient that would undo the training."""

    def optimiser(self, batches: Any) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), super().optimiser(batches))


def learnt(key: Array, examples: Examples, used: Bool[Array, " rows"]) -> MixtureDensityNetwork:
    """Train a network under each of the `WEIGHT_DECAYS`, and the best of them once more; then widen its components if
    it is overconfident. The validation loss decides each of these.
    """
    rows, (summaries, dim) = len(used), (field.shape[1] for field in examples[:2])
    batch = min(int(2 ** round(4 + np.log10(rows) - 1)), rows // 4)
    batches = (rows - int(min(rows / 5, 10 * rows**0.5))) // batch
    epochs = max(round(35 * (1e4 / rows) ** 0.4), 4)
    schedule = _Clipped(epochs, patience=epochs, learning_rate=LEARNING_RATE, one_cycle=True)
    held_count = rows - batches * batch
    is_held = jnp.cumsum(used, dtype=float) * (held_count / rows) % 1 < held_count / rows
    training_rows, held_rows = repeated(used & ~is_held, rows - held_count), repeated(used & is_held, held_count)
    training = jax.tree.map(lambda field: field[training_rows.reshape(batches, batch)], examples)
    held = jax.tree.map(lambda field: field[held_rows], examples)
    validation = jax.tree.map(lambda field: field[None], (held, jnp.zeros(())))
    weights = _network(dim).init(key, held.features[:1])
    fresh = jax.tree.map(
        lambda leaf: leaf.astype(float), MixtureDensityNetwork(weights, jnp.zeros((summaries, dim)), jnp.zeros(()))
    )

    def attempt(
        best: tuple[MixtureDensityNetwork, Array, Array], number: Array
    ) -> tuple[tuple[MixtureDensityNetwork, Array, Array], None]:
        new = fresh, jnp.array(WEIGHT_DECAYS).at[number].get(mode="clip")
        start, decay = optax.tree_utils.tree_where(number < len(WEIGHT_DECAYS), new, best[:2])
        penalised = training, jnp.full(batches, decay / used.sum(dtype=float))
        density, losses = train(jax.random.fold_in(key, number), _loss, start, penalised, validation, schedule)
        loss = jnp.nanmin(losses[:, 1])
        return optax.tree_utils.tree_where(loss < best[2], (density, decay, loss), best), None

    (density, *_), _ = jax.lax.scan(
        attempt, (fresh, jnp.zeros(()), jnp.float32(jnp.inf)), jnp.arange(len(WEIGHT_DECAYS) + 1)
    )
    widenings = jnp.asarray(WIDENINGS)
    losses = jax.lax.map(lambda widening: density._replace(widening=widening).loss(held), widenings)
    return density._replace(widening=widenings[losses.argmin()])


def repeated(used: Bool[Array, " rows"], count: int) -> Array:
    """The numbers of the rows that are `used`, over and over to fill a fixed `count`."""
    return jnp.nonzero(used, size=len(used))[0][jnp.arange(count) % jnp.maximum(used.sum(), 1)]


def _loss(density: MixtureDensityNetwork, batch: tuple[Examples, Array]) -> Array:
    examples, decay = batch
    kernels = [layer["kernel"] for layer in density.weights["params"].values()]
    return (density.loss(examples) + decay * sum((kernel**2).sum() for kernel in kernels)).astype(jnp.float32)


def _components(dim: int) -> int:
    """Fewer in many dimensions, where each has more to learn."""
    return min(max(48 // dim, 2), 16)


def _network(dim: int) -> MLP:
    return MLP(WIDTHS, outputs=TruncatedNormalMixture.size(_components(dim), dim))
