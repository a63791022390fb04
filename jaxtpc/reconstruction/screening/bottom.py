"""Faulty tubes in the bottom array. It is lit so evenly that its tubes can be judged against their mean."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.reconstruction.events import Event

HOT_FACTOR, HOT_SIGMAS, HOT_MARGIN = 3.0, 6.0, 15.0  # times the mean, plus standard deviations, plus pe
TOP_FRACTION_OFF = 10.0  # the most by which the top array is taken to underrate the bottom's light
DARK_SHARE = 0.03  # of the light that the top array implies
USUAL_IMBALANCE = 0.35  # in the logarithm of the arrays' ratio, as between the axis and the wall
LEAST_DEVIANCE = 8.0  # of the number of tubes with no light


class BottomArray(NamedTuple):
    """Which tubes are `hot`, which are `dark`, how many more are dark than chance explains, and whether that excess is
    significant. `imbalance` is the area (pe) by which the two arrays disagree on the light, once that is unusual."""

    hot: Array
    dark: Array
    dead: Scalar
    significant: Array
    imbalance: Scalar

    @staticmethod
    def of(detector: Detector, event: Event, top_area: Scalar) -> "BottomArray":
        tubes, top = detector.tubes, detector.tubes.n_top
        area, live = (field[top:] for field in event.seen_by(detector))
        implied = top_area * (1 / detector.top_fraction - 1) / max(len(area), 1)
        level = jnp.minimum(area, TOP_FRACTION_OFF * implied + HOT_MARGIN).sum() / jnp.maximum(live.sum(), 1)
        dark = (area <= DARK_SHARE * implied) & (live > 0)
        count = dark.sum(dtype=area.dtype)
        lit = live.sum() - count
        # Dead tubes lower the mean. The top array says how far, up to what the lit tubes allow.
        level = jnp.where(lit > 0, jnp.clip(implied, level, level * live.sum() / lit), implied)
        hot = area > HOT_FACTOR * level + HOT_SIGMAS * jnp.sqrt(level) + HOT_MARGIN

        expected = (live * tubes.selected(slice(top, None)).zero_chance(level / tubes.photon_moments()[0])).sum() + 1e-6
        expected_lit = jnp.maximum(live.sum() - expected, 1e-6)
        deviance = 2 * (xlogy(count, count / expected) + xlogy(lit, lit / expected_lit))
        dead = jnp.round((count - expected) * live.sum() / expected_lit)
        significant = (deviance > LEAST_DEVIANCE) & (dead > 0)

        used = jnp.where(hot | dark & significant, 0, live)
        seen, due = (used * area).sum(), used.sum() * implied
        # Top tubes that are left out make the top array imply too little.
        due = jnp.where(event.seen_on_top(detector)[1].min() > 0, due, jnp.maximum(due, seen))
        chance = 3 * jnp.sqrt(tubes.dispersion * (1 / (due + 1e-9) + 1 / top_area))
        beyond = (abs(jnp.log((jnp.maximum(seen, 0) + 1) / (due + 1))) - chance) / USUAL_IMBALANCE - 1
        return BottomArray(hot, dark, dead, significant, jnp.clip(2 * beyond, 0, 1) * abs(seen - due))

    def faulty(self, dead_on_top: Array) -> Array:
        """With dead tubes on top, some below are no surprise. The light is even, so it does not matter which of the
        dark tubes are taken for the dead ones."""
        dead = jnp.where(self.significant | dead_on_top, self.dead, 0)
        return self.hot | self.dark & (jnp.cumsum(self.dark, dtype=dead.dtype) <= dead)
