"""The posterior of the model error that an event shows beyond the detector's own, from the tubes that work."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar
from jaxtpc.reconstruction.misfit import MOST_MISFIT
from jaxtpc.reconstruction.screening.counts import Counts, ModelError

NODES, LEAST_MISFIT, NODE_RATIO, STEPS = 5, 0.007, 2.8, 3
DIFFUSE_SHARES = np.array([0.2, 0.7], np.float32)  # of the error's square, each as likely as the others
RIGHT_MODEL = 0.7  # the prior chance of no misfit; the rest is even in its logarithm
# A detector whose dead tubes nobody has declared has hardly been calibrated. The chance of no misfit is then lower, and
# the rest is even in the misfit itself, up to that of a typical drawing.
RIGHT_DESPITE_DEAD, TYPICAL_MISFIT = 0.3, 0.3
CONTRAST = 0.5  # the standard deviation of `Counts.contrast` for a misfit of 1


class MisfitPosterior(NamedTuple):
    """The roots of the mean squares of both parts of the error, the chance that together they exceed `MOST_MISFIT`,
    and the log marginal likelihood."""

    error: ModelError
    gross: Scalar
    evidence: Scalar

    @property
    def size(self) -> Scalar:
        return jnp.hypot(*self.error)


def misfit_posterior(detector: Detector, counts: Counts, dof: PerTopTube, has_dead: Array) -> MisfitPosterior:
    """The nodes are even in the logarithm, with one at the best fit, since a bright event's posterior is narrow."""
    own, (contrast, variance) = detector.tubes.model_error, counts.contrast(detector.tubes.model_error)
    step = math.log(NODE_RATIO)

    def nodes(diffuse: Scalar) -> Array:
        start = ModelError(TYPICAL_MISFIT * (1 - diffuse) ** 0.5, TYPICAL_MISFIT * diffuse**0.5)
        best = jax.lax.fori_loop(0, STEPS, lambda _, error: counts.refitted(error, counts.used, dof), start)
        index = jnp.log(jnp.maximum(jnp.hypot(*best) ** 2 - own**2, LEAST_MISFIT**2) / LEAST_MISFIT**2) / (2 * step)
        return LEAST_MISFIT * jnp.exp(step * (index % 1 + np.arange(NODES, dtype=np.float32)))

    sizes = jnp.append(0, jax.vmap(nodes)(jnp.asarray(DIFFUSE_SHARES)))
    diffuse = np.append(DIFFUSE_SHARES[0], DIFFUSE_SHARES.repeat(NODES))
    errors = ModelError(sizes * (1 - diffuse) ** 0.5, sizes * diffuse**0.5)
    right = jnp.where(has_dead, RIGHT_DESPITE_DEAD, RIGHT_MODEL)
    slab = jnp.where(has_dead, jnp.minimum(sizes[1:], TYPICAL_MISFIT), 1)
    log_joint = jnp.log(jnp.append(right, (1 - right) * slab / slab.sum()))
    log_joint += jax.vmap(counts.log_likelihood, (0, None))(errors._replace(even=jnp.hypot(own, errors.even)), dof)
    wider = variance + (CONTRAST * sizes) ** 2
    posterior = jax.nn.softmax(log_joint - (contrast**2 / wider + jnp.log(wider)) / 2)
    error = ModelError(*(jnp.sqrt((posterior * part**2).sum()) for part in errors))
    return MisfitPosterior(error, jnp.where(sizes > MOST_MISFIT, posterior, 0).sum(), jax.nn.logsumexp(log_joint))
