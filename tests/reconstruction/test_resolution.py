from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxtpc import reconstruct, resolution, resolution_figure, simulate
from tests.checks import answered


def test_the_likelihood_reaches_the_bound(xenon1t):
    events = simulate(jax.random.key(0), xenon1t, np.full(6000, 20.0), -25.0, 300, 40.0)
    table = answered(reconstruct(events, xenon1t))
    assert np.hypot(table.x.std(), table.y.std()) == pytest.approx(
        float(resolution(xenon1t, 20.0, -25.0, 300, 40.0)), rel=0.04
    )


@pytest.mark.unoptimised
def test_it_falls_as_the_root_of_the_light_and_follows_the_tubes(lab):
    def bound(light, spread):
        tubes = replace(lab.tubes, position=spread * lab.tubes.position)
        return resolution(replace(lab, photons_per_electron=light, tubes=tubes), 1.0, 0.5, 100)

    by_light, by_spread = jax.grad(bound, (0, 1))(30.0, 1.0)
    assert by_light == pytest.approx(-float(bound(30.0, 1.0)) / 60, rel=1e-3)
    assert by_spread == pytest.approx(float(bound(30.0, 1.01) - bound(30.0, 0.99)) / 0.02, rel=0.02)


@pytest.mark.unoptimised
def test_the_figure_shows_a_dead_tube(lab):
    whole, dead = (resolution_figure(each).axes[0].collections[0].get_array() for each in (lab, lab.with_dead([1])))
    assert dead[48, 84] > 1.5 * whole[48, 84]
