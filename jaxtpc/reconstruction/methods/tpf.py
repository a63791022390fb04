"""TopPatternFit (arXiv:1810.09930, Eq. 2.1), continuous in position."""

import jax.numpy as jnp
from jax.scipy.special import xlogy

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.job import Answer, Job, interval
from jaxtpc.reconstruction.methods.baselines import point_answer
from jaxtpc.reconstruction.pattern.charge import light_at
from jaxtpc.reconstruction.pattern.fit import HitPattern, best_position, local_fit
from jaxtpc.reconstruction.pattern.goodness import p_value, stray_widening
from jaxtpc.reconstruction.pattern.quadrature import Z_95
from jaxtpc.reconstruction.screening.suspicion import is_suspect


def tpf(job: Job) -> Fields:
    """The position of least Poisson deviance, with that deviance, a p-value and 95% confidence intervals.

    The deviance is 2 Σ a_i log(a_i / μ_i), for the top areas a_i and their expectations μ_i, which have the same
    sum.
    """
    return job.run(_tpf)


def _tpf(detector: Detector, electrons: Scalar | None, event: Event) -> Answer:
    area, live = event.seen_on_top(detector)
    x_s2, y_s2 = best_position(detector, area, live)
    answer = point_answer(detector, electrons, event, x_s2, y_s2)

    counts, mean = jnp.maximum(area, 0), live * detector.top_light(x_s2, y_s2)
    deviance = 2 * (xlogy(counts, counts) - xlogy(counts, mean * (counts.sum() / mean.sum()))).sum()
    light = light_at(detector, event, x_s2, y_s2)
    pattern = HitPattern.of(detector, area, light.response)
    local = local_fit(detector, pattern, x_s2, y_s2)
    region = local_fit(detector, HitPattern.of(detector, area, live), x_s2, y_s2).normal._replace(x=x_s2, y=y_s2)
    region = region.widened(stray_widening(detector, pattern, local, light)).with_model_errors(detector, event.depth)
    x_low, x_high, y_low, y_high = region.source_box(detector, event.depth, Z_95, count=24)
    return answer | {
        **interval("x", answer["x"], (x_high - x_low) / (2 * Z_95), x_low, x_high),
        **interval("y", answer["y"], (y_high - y_low) / (2 * Z_95), y_low, y_high),
        "xy_correlation": region.correlation,
        "deviance": deviance,
        "p_value": p_value(detector, pattern, local, light),
        "suspect": is_suspect(detector, event, local.expected(pattern, x_s2, y_s2)),
    }
