"""From a fitted pair of S2s to the two interactions, with their uncertainties."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, interval
from jaxtpc.reconstruction.methods.two_site.fit import SHARE, PairFit
from jaxtpc.reconstruction.pattern.charge import drift_variance
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import Z_95
from jaxtpc.reconstruction.pattern.radius import radial_moments

SUFFIXES = "", "_2"


def interactions(detector: Detector, electrons: Scalar, event: Event, fit: PairFit) -> Answer:
    """The columns of both sites, the greater first. They are in one peak, so both are at the event's depth.
    `electrons`, unless 0, are those of both together."""
    pair, covariance, depth = fit.pair, fit.covariance, event.depth
    x, y = np.array([0, 2]), np.array([1, 3])
    at = jnp.stack(pair)
    s2 = Gaussian2D(at[x], at[y], covariance[x, x], covariance[x, y], covariance[y, y])
    sites, s2, per_electron = jax.vmap(_site, (None, None, 0))(detector, depth, s2)

    shares = jnp.stack([1 - pair.share, pair.share])
    each = fit.light.photons * shares / per_electron
    total = jnp.where(electrons > 0, electrons, each.sum())
    each *= total / each.sum()
    of_total = jnp.where(electrons > 0, 0, fit.light.relative_variance + drift_variance(detector, total, depth))
    of_drift = drift_variance(detector, each, depth) - drift_variance(detector, total, depth)
    each_sd = each * jnp.sqrt(covariance[SHARE, SHARE] / shares**2 + of_total + of_drift)

    greater = (each[1] > each[0]).astype(int)
    answer = _normal("total_electrons", total, total * jnp.sqrt(of_total), 0, jnp.inf)
    for suffix, index in zip(SUFFIXES, (greater, 1 - greater), strict=True):
        answer |= _position("x" + suffix, "y" + suffix, detector, sites, index)
        answer |= _normal("electrons" + suffix, each[index], each_sd[index], 0, jnp.inf)
    site = jax.tree.map(lambda field: field[greater], sites)
    r, r_variance = radial_moments(site)
    answer |= _position("x_s2", "y_s2", detector, s2, greater) | _normal("r", r, r_variance**0.5, 0, detector.radius)
    inside = (ndtr((edge - r) / r_variance**0.5) for edge in (event.fiducial_radius, detector.radius))
    return answer | {"xy_correlation": site.correlation, "p_fiducial": next(inside) / next(inside)}


def _site(detector: Detector, depth: Scalar, s2: Gaussian2D) -> tuple[Gaussian2D, Gaussian2D, Scalar]:
    """The interaction, its S2, and its photons per electron."""
    x, y = jax.vmap(detector.from_s2, (0, 0, None))(*s2.with_model_errors(detector, depth).contour(2**0.5, 4), depth)
    site = Gaussian2D.of_points(x, y, jnp.full(4, 0.25), 1e-8)
    return site, s2.with_model_errors(detector, 0 * depth), detector.photons_from_depth(site.x, site.y, depth)


def _position(x: str, y: str, detector: Detector, normals: Gaussian2D, index: Array) -> Answer:
    normal, ends = jax.tree.map(lambda field: field[index], normals), (-detector.radius, detector.radius)
    return _normal(x, normal.x, normal.xx**0.5, *ends) | _normal(y, normal.y, normal.yy**0.5, *ends)


def _normal(name: str, mean: Scalar, sd: Scalar, least: Scalar | float, most: Scalar | float) -> Answer:
    mean, low, high = (jnp.clip(mean + sigmas * sd, least, most) for sigmas in (0, -Z_95, Z_95))
    return interval(name, mean, sd, low, high)
