"""The prior of one event for likelihood-free methods: over (x, y), and the charge unless it is given."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.inference.disc import DiscNormal
from jaxtpc.inference.importance import Ellipsoid
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.methods.summary.fit import PatternSummary
from jaxtpc.reconstruction.pattern.charge import drift_variance, light_at

WIDEST = 3.0  # of the log-uniform prior, on either side of the area's estimate
PAPER_POSITION_SD = 15.0  # cm, Eq. 4.1
PAPER_ELECTRONS_SD = 5.0  # Eq. 4.3


class EventPrior(NamedTuple):
    """The prior's independent `parts`, and the function from a parameter vector to its `electrons`."""

    parts: list[dist.Distribution]
    electrons: Callable[[Array], Scalar]

    @property
    def infers_charge(self) -> bool:
        return len(self.parts) > 1


def event_prior(
    detector: Detector, electrons: Scalar | None, event: Event, s2: tuple[Scalar, Scalar], preset: str, charge: str
) -> EventPrior:
    """The log-normal and the Poisson prior have the area's estimate of the electrons as their mean.
    `s2` is the fitted position."""
    x, y = s2
    if preset == "paper":
        position = DiscNormal(jnp.stack([x, y]), PAPER_POSITION_SD, detector.radius)
    else:
        position = DiscNormal(jnp.zeros(2), jnp.inf, detector.radius)
    if electrons is not None:
        return EventPrior([position], lambda theta: electrons)
    light = light_at(detector, event, x, y)
    estimate = light.photons / detector.photons_from_depth(x, y, event.depth)
    if charge == "log-uniform":  # cut off only where the likelihood has long vanished
        spread = jnp.sqrt(light.relative_variance + drift_variance(detector, estimate, event.depth))
        half_width = jnp.minimum(0.1 + 6 * spread, WIDEST)
        return EventPrior([position, dist.Uniform(-half_width, half_width)], lambda theta: estimate * jnp.exp(theta[2]))
    # In electrons, not their logarithm: the paper's kernel and acquisition noise treat them like centimetres.
    variance = jnp.log1p((PAPER_ELECTRONS_SD / estimate) ** 2)
    log_normal = dist.LogNormal(jnp.log(estimate) - variance / 2, jnp.sqrt(variance))
    return EventPrior([position, dist.Poisson(estimate) if charge == "poisson" else log_normal], lambda theta: theta[2])


def prior_and_region(
    detector: Detector, electrons: Scalar | None, event: Event, summary: PatternSummary, charge: str
) -> tuple[EventPrior, Ellipsoid]:
    """For a search that can leave the region in which it starts: the default preset's prior, and that region.
    A rough estimate then serves for the log-uniform prior, which is as wide as can be."""
    x, y, *_ = summary.normal.within(detector.radius, summary.normal[:2])
    if electrons is None and charge == "log-uniform":
        estimate, variance = summary.electrons(detector, x, y, event.depth)
        parts = [DiscNormal(jnp.zeros(2), jnp.inf, detector.radius), dist.Uniform(-WIDEST, WIDEST)]
        prior = EventPrior(parts, lambda theta: estimate * jnp.exp(theta[2]))
        moments = [(0.0, jnp.minimum(0.1 + 3 * jnp.sqrt(variance), 1))]
    else:
        prior = event_prior(detector, electrons, event, (x, y), "default", charge)
        moments = [(part.mean, part.variance**0.5) for part in prior.parts[1:]]
    mean, sd = (jnp.array(each, float) for each in zip(*[(0.0, detector.radius / 2)] * 2, *moments, strict=True))
    return prior, Ellipsoid(mean, jnp.diag(sd))
