"""The one trainer of neural posteriors, for any simulator and for the TPC."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool

from jaxtpc.inference.npe.density import Examples, MixtureDensityNetwork, Weights
from jaxtpc.nn.training import Schedule, train

WEIGHT_DECAYS = (300.0, 8.0, 0.1)  # precisions of the weights' prior: for a linear model, a smooth one and a sharp one
WIDENINGS = np.linspace(0, 0.5, 11).tolist()
MAX_GRADIENT_NORM = 2.0
LARGE_SAMPLE = 30_000


@dataclass(frozen=True)
class Recipe:
    """The `density` trains for `trial_epochs` under each of the `WEIGHT_DECAYS`, and the best goes on for `epochs`.
    With no trials it has the least decay. Without some `trial_evenness`, the components that narrow first take all
    the weight, and too few are left to follow a curved posterior."""

    density: MixtureDensityNetwork
    batch: int
    epochs: int
    trial_epochs: int = 0
    learning_rate: float = 1e-2
    trial_evenness: float = 0.0

    @staticmethod
    def suited_to(rows: int, inputs: int, dim: int) -> "Recipe":
        """More simulations can teach a larger network more components. There are fewer in many dimensions, where
        each has more to learn. The trials are short unless they are cheap."""
        is_large = rows >= LARGE_SAMPLE
        widths = (64 if is_large or inputs > 32 else 32,) * (3 + is_large)
        density = MixtureDensityNetwork(widths, min(max((80 if is_large else 48) // dim, 2), 16), dim, is_gated=True)
        batch = min(int(2 ** round(3 + np.log10(rows))), rows // 4)
        epochs = max(round((50 if is_large else 32) * (1e4 / rows) ** 0.4), 4)
        trial_epochs = max(round(epochs * np.clip(1000 / rows, 0.12, 1)), 1)
        return Recipe(density, batch, epochs, trial_epochs, trial_evenness=min(rows / 1e4, 1))

    def batches(self, rows: int) -> int:
        """Of training; the other rows are held out."""
        return (rows - int(min(rows / 5, 10 * rows**0.5))) // self.batch


class _Clipped(Schedule):
    """Gradient clipping: a point far from a narrow component has a gradient that would undo the training."""

    def optimiser(self, batches: Any) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), super().optimiser(batches))


def learnt(key: Array, recipe: Recipe, examples: Examples, used: Bool[Array, " rows"]) -> Weights:
    """Train on the examples that are `used`; then widen the components if they are overconfident. Examples that are
    held out choose the weight decay, the epoch and the widening."""
    density, rows, batch = recipe.density, len(used), recipe.batch
    batches = recipe.batches(rows)
    held_count = rows - batches * batch
    is_held = jnp.cumsum(used, dtype=float) * (held_count / rows) % 1 < held_count / rows
    training_rows, held_rows = repeated(used & ~is_held, rows - held_count), repeated(used & is_held, held_count)
    training = jax.tree.map(lambda field: field[training_rows.reshape(batches, batch)], examples)
    held = jax.tree.map(lambda field: field[held_rows], examples)
    validation = jax.tree.map(lambda field: field[None], (held, jnp.zeros(()), jnp.zeros(())))
    fresh, trials = density.init(key, examples.features.shape[1]), len(WEIGHT_DECAYS) * bool(recipe.trial_epochs)

    def penalised_loss(weights: Weights, batch: tuple[Examples, Array, Array]) -> Array:
        some, decay, evenness = batch
        squares = sum((layer["kernel"] ** 2).sum() for layer in weights["network"]["params"].values())
        return (density.loss(weights, some, evenness) + decay * squares).astype(jnp.float32)

    def attempt(best: tuple[Weights, Array, Array], number: Array) -> tuple[tuple[Weights, Array, Array], None]:
        new = fresh, jnp.array(WEIGHT_DECAYS).at[number].get(mode="clip")
        start, decay = optax.tree_utils.tree_where(number < trials, new, best[:2])
        epochs = jnp.where(number < trials, recipe.trial_epochs, recipe.epochs)
        schedule = _Clipped(epochs, epochs, recipe.learning_rate, True, max(recipe.epochs, recipe.trial_epochs))
        evenness = jnp.where(number < trials, recipe.trial_evenness, 0.0)
        penalised = training, jnp.full(batches, decay / used.sum(dtype=float)), jnp.full(batches, evenness, float)
        weights, losses = train(jax.random.fold_in(key, number), penalised_loss, start, penalised, validation, schedule)
        loss = jnp.nanmin(losses[:, 1])
        return optax.tree_utils.tree_where(loss < best[2], (weights, decay, loss), best), None

    start = fresh, jnp.full((), WEIGHT_DECAYS[-1], float), jnp.float32(jnp.inf)
    (weights, *_), _ = jax.lax.scan(attempt, start, jnp.arange(trials + 1))
    widenings = jnp.asarray(WIDENINGS)
    losses = jax.lax.map(lambda widening: density.loss(weights | {"widening": widening}, held), widenings)
    return weights | {"widening": widenings[losses.argmin()]}


def repeated(used: Bool[Array, " rows"], count: int) -> Array:
    """The numbers of the rows that are `used`, over and over to fill a fixed `count`."""
    return jnp.nonzero(used, size=len(used))[0][jnp.arange(count) % jnp.maximum(used.sum(), 1)]
