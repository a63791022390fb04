"""The light yield over the disc, from a source of fixed energy: a Gaussian process on a basis of cosines."""

from dataclasses import replace
from itertools import product

import jax.numpy as jnp
import numpy as np

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.parallel.events import Chunk, map_events

WIDEST_LINE = 0.3  # relative spread of the charge, beyond which a source has no fixed energy
FEWEST_EVENTS = 30
ORDERS, NODES = 12, 65
AMPLITUDES, SMOOTHNESS = np.geomspace(0.003, 0.3, 13), (1, 1.5, 2, 3)


def line_of(electrons: np.ndarray) -> np.ndarray:
    """Which events belong to a line: those within four robust standard deviations (1.4826 MAD) of the median log
    charge. None do if the spectrum is broad.
    """
    log = np.log(electrons)
    deviation = abs(log - np.median(log)) if len(log) >= FEWEST_EVENTS else np.full(len(log), np.inf)
    spread = 1.4826 * np.median(deviation) if len(deviation) else np.inf
    return (deviation < 4 * spread) & (spread < WIDEST_LINE)


def with_yield_map(detector: Detector, x: np.ndarray, y: np.ndarray, excess: np.ndarray) -> Detector:
    """The detector whose yield explains the `excess` of each event's charge, relative to its line's mean.

    This is Bayesian linear regression on the cosines, with the prior's amplitude and smoothness chosen by marginal
    likelihood. `yield_error` is the posterior's standard deviation, as an rms over the events.
    """
    radius = float(detector.radius)
    basis = _basis(x / radius, y / radius)
    centre = basis.mean(axis=0)
    basis -= centre
    gram, projected = basis.T @ basis, basis.T @ excess
    noise = np.var(excess - basis @ np.linalg.solve(gram + np.eye(len(gram)), projected))
    noise /= 1 - np.trace(np.linalg.solve(gram + np.eye(len(gram)), gram)) / len(excess)

    def fit(amplitude: float, smoothness: float) -> tuple[float, np.ndarray, np.ndarray]:
        prior = (amplitude / (1 + np.hypot(*np.divmod(np.arange(ORDERS**2), ORDERS))) ** smoothness) ** 2
        covariance = np.linalg.inv(gram / noise + np.diag(1 / prior))
        mean = covariance @ projected / noise
        return mean @ projected / noise + np.linalg.slogdet(covariance)[1] - np.log(prior).sum(), mean, covariance

    _, mean, covariance = max((fit(*each) for each in product(AMPLITUDES, SMOOTHNESS)), key=lambda found: found[0])
    old = detector.light_yield
    shape = np.maximum(old.values.shape[:2], NODES) if isinstance(old, Grid) else (NODES, NODES)
    u, v = (axis.ravel() for axis in np.meshgrid(*(np.linspace(-1, 1, count) for count in shape), indexing="ij"))
    before = light_yield_at(detector, radius * u, radius * v)
    values = before / float(detector.photons_per_electron) * (1 + (_basis(u, v) - centre) @ mean)
    grid = Grid._make(
        np.float32(each) for each in (np.maximum(values, 1e-3).reshape(*shape, 1), [-radius] * 2, [radius] * 2)
    )
    error = np.sqrt(np.sum(covariance * gram) / len(excess))
    return replace(detector, light_yield=grid, yield_error=jnp.float32(error))


def light_yield_at(detector: Detector, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Photons detected per extracted electron, at many points."""
    return map_events(_light_yield, (detector,), (x, y), np.arange(len(x)), Chunk(1024))


def _light_yield(detector: Detector, point: tuple[Scalar, Scalar]) -> Scalar:
    return detector.photons(*point)


def _basis(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The box is wider than the disc, so that the map may still slope at the wall."""
    along_u, along_v = (np.cos(np.outer(np.pi * (w / 2.6 + 0.5), np.arange(ORDERS))) for w in (u, v))
    return (along_u[:, :, None] * along_v[:, None]).reshape(len(u), -1)
