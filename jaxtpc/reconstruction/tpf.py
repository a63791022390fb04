"""TopPatternFit (arXiv:1810.09930, Eq. 2.1), continuous in position."""

import jax.numpy as jnp
from jax.scipy.special import xlogy

from jaxtpc.detector import Detector
from jaxtpc.detector.optics import Scalar
from jaxtpc.io.columns import Fields
from jaxtpc.reconstruction.baselines import CHUNK, point_answer
from jaxtpc.reconstruction.charge import light_at
from jaxtpc.reconstruction.events import Event
from jaxtpc.reconstruction.goodness import p_value
from jaxtpc.reconstruction.job import Answer, Job, for_each_event, interval
from jaxtpc.reconstruction.pattern_fit import best_position, local_fit

Z_95 = 1.959964


def tpf(job: Job) -> Fields:
    """The position of least Poisson deviance, with that deviance, a p-value and 95% confidence intervals."""
    return job.run(_tpf, CHUNK)


@for_each_event
def _tpf(detector: Detector, electrons: Scalar | None, event: Event) -> Answer:
    area, live = event.seen_on_top(detector)
    x_s2, y_s2 = best_position(detector, area, live)
    answer = point_answer(detector, electrons, event, x_s2, y_s2)

    plain = local_fit(detector, area, live, x_s2, y_s2)
    counts = jnp.maximum(area, 0)
    deviance = 2 * (xlogy(counts, counts) - xlogy(counts, counts.sum() * plain.share)).sum()
    region = plain.normal._replace(x=x_s2, y=y_s2)
    x_low, x_high, y_low, y_high = region.source_box(detector, event.depth, Z_95, count=24)

    light = light_at(detector, event, x_s2, y_s2)
    with_losses = local_fit(detector, area, light.response, x_s2, y_s2)
    return answer | {
        **interval("x", answer["x"], (x_high - x_low) / (2 * Z_95), x_low, x_high),
        **interval("y", answer["y"], (y_high - y_low) / (2 * Z_95), y_low, y_high),
        "xy_correlation": region.correlation,
        "deviance": deviance,
        "p_value": p_value(detector, area, with_losses, light.dispersion),
    }
