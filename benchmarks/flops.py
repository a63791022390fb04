"""The floating-point operations in matrix products, counted from their shapes."""

from collections.abc import Callable
from math import prod

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxtpc import Unfolding
from jaxtpc.unfolding.inputs.study import Study
from jaxtpc.unfolding.omnifold.presets import TESTED_SHARE
from jaxtpc.unfolding.samples import Sample


def traced_flops(call: Callable[[], object]) -> float:
    """Of a function that JAX can trace, and whose loops all run to their limit."""
    return _products(jax.make_jaxpr(call)().jaxpr)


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


def _products(jaxpr: Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            total += 2 * equation.outvars[0].aval.size * prod(equation.invars[0].aval.shape[axis] for axis in summed)
        total += _rounds(equation) * sum(map(_products, jaxprs_in_params(equation.params)))
    return total


def _rounds(equation: JaxprEqn) -> int:
    """A scan's length, or the n of a loop's `count < n`."""
    if equation.primitive.name == "while":
        limits = (test.invars[1] for test in equation.params["cond_jaxpr"].eqns if test.primitive.name == "lt")
        return next((max(int(limit.val), 1) for limit in limits if isinstance(limit, Literal)), 1)
    return equation.params["length"] if equation.primitive.name == "scan" else 1
