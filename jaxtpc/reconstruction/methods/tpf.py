"""TopPatternFit (arXiv:1810.09930, Eq. 2.1), continuous in position."""

import jax.numpy as jnp
from jax.scipy.special import xlogy

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job, interval
from jaxtpc.reconstruction.methods.baselines import point_answer
from jaxtpc.reconstruction.pattern.best_fit import best_fit
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D
from jaxtpc.reconstruction.pattern.quadrature import Z_95, source_box
from jaxtpc.reconstruction.pattern.radius import radial_moments
from jaxtpc.reconstruction.screening.suspicion import is_suspect


def tpf(job: Job) -> Fields:
    """The position of least Poisson deviance, with that deviance, a p-value and 95% confidence intervals.

    The deviance is 2 Σ a_i log(a_i / μ_i), for the top areas a_i and their expectations μ_i, which have the same
    sum.
    """
    return job.run(_tpf)


def _tpf(detector: Detector, electrons: Scalar | None, event: Event) -> Answer:
    (area, live), fit = event.seen_on_top(detector), best_fit(detector, event)
    answer = point_answer(detector, electrons, event, fit.x, fit.y, fit.light)
    counts, mean = jnp.maximum(area, 0), live * fit.top_light
    deviance = 2 * (xlogy(counts, counts) - xlogy(counts, mean * (counts.sum() / mean.sum()))).sum()
    region = fit.normal._replace(x=fit.x, y=fit.y).with_model_errors(detector, event.depth)
    x_low, x_high, y_low, y_high = source_box(detector, event.depth, *region.contour(Z_95, 24))
    x_sd, y_sd = (x_high - x_low) / (2 * Z_95), (y_high - y_low) / (2 * Z_95)
    source = Gaussian2D(answer["x"], answer["y"], x_sd**2, region.correlation * x_sd * y_sd, y_sd**2)
    r, r_sd = answer["r"], radial_moments(source)[1] ** 0.5
    return answer | {
        **interval("x", answer["x"], x_sd, x_low, x_high),
        **interval("y", answer["y"], y_sd, y_low, y_high),
        **interval("r", r, r_sd, *(jnp.clip(r + side * Z_95 * r_sd, 0, detector.radius) for side in (-1, 1))),
        "xy_correlation": region.correlation,
        "deviance": deviance,
        "p_value": fit.p_value,
        "suspect": is_suspect(detector, event, fit.expected),
    }
