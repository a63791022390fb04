"""The floating-point operations in matrix products, counted from their shapes."""

from math import prod

import numpy as np
from flax.traverse_util import flatten_dict

from jaxtpc import NeuralPosterior, Unfolding
from jaxtpc.inference.npe.trainer import WEIGHT_DECAYS, Recipe
from jaxtpc.unfolding.inputs.study import Study
from jaxtpc.unfolding.omnifold.presets import TESTED_SHARE
from jaxtpc.unfolding.samples import Sample


def posterior_flops(trained: NeuralPosterior) -> float:
    """Of training its network, at three products a layer."""
    fit, rows = trained.fit, int(trained.fit.simulations)
    recipe = Recipe.suited_to(rows, trained.layout.size, fit.density.dim)
    weights = sum(layer["kernel"].size for layer in fit.weights["network"]["params"].values())
    epochs = len(WEIGHT_DECAYS) * recipe.trial_epochs + recipe.epochs
    return 6.0 * weights * epochs * recipe.batches(rows) * recipe.batch


def network_flops(parameters: dict, *samples: Sample) -> tuple[float, float]:
    """Of evaluating an `MLP` or a `PFN` on these samples once, and of training it on them for an epoch.

    Training takes three products a layer, except that the first needs no gradient for its input.
    """
    events = sum(map(len, samples))
    particles = sum(len(sample.particles.values) for sample in samples if sample.particles is not None)
    layers = {
        path: 2 * prod(kernel.shape[-2:]) * (particles if particles and len(path) == 2 else events)
        for path, kernel in flatten_dict(parameters).items()
        if path[-1] == "kernel"
    }
    return sum(layers.values()), 3 * sum(layers.values()) - layers["Dense_0", "kernel"]


def unfolding_flops(study: Study, result: Unfolding) -> float:
    """Of the epochs that ran, and of one evaluation an iteration. Both levels count as the particle level's network."""
    total = 0.0
    for losses, samples in [
        (result.detector_losses, [study.data, study.mc.sim]),
        (result.particle_losses, [study.mc.gen]),
    ]:
        evaluation, training = network_flops(result.reweighter.variables["params"], *samples)
        epochs = np.isfinite(losses[..., 0]).sum()
        total += epochs * (training + TESTED_SHARE * evaluation) + len(losses) * evaluation
    return float(total)
