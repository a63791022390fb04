import numpy as np
import pytest
from scipy.stats import rice

from jaxtpc import InputError, reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.reconstruction.pattern.quadrature import PosteriorMap
from jaxtpc.reconstruction.pattern.radius import radial_marginal


@pytest.mark.parametrize(("centre", "wall", "cut"), [(0, 50, 1.5), (2, 50, 2.5), (30, 50, 31), (30, 29.5, 29)])
def test_the_radius_of_a_normal_within_a_wall_follows_rice(centre, wall, cut):
    x, y = (along * centre + np.linspace(-4, 4, 32) for along in (0.6, 0.8))
    share_inside = np.clip(0.5 + (wall - np.hypot(x[:, None], y)) / (x[1] - x[0]), 0, 1)
    density = share_inside * np.exp(-((x[:, None] - 0.6 * centre) ** 2 + (y - 0.8 * centre) ** 2) / 2)
    found, exact = radial_marginal(PosteriorMap(x, y, density), wall, cut), rice(centre)
    assert found.p_fiducial == pytest.approx(exact.cdf(cut) / exact.cdf(wall), abs=0.01)
    r = np.linspace(0, wall, 5000)
    assert found.mean == pytest.approx(np.average(r, weights=exact.pdf(r)), abs=0.02)


@pytest.mark.parametrize("electrons", [(1, 3), (10, 200)])
def test_p_fiducial_is_calibrated_and_r_covers(xenon1t, coverage, electrons):
    events = uniform_source(1, xenon1t, 6000, electrons, (0, 96))
    table, r = reconstruct(events, xenon1t, fiducial_radius=45), np.hypot(events["x"], events["y"])
    assert (
        0.94 < coverage(table, {"r": r}, "r", 0.99 - (table.status == "empty").mean()) < 0.975
        and table.r_high.max() <= 47.901
    )
    p, inside = table.p_fiducial[table.status == "ok"], (r < 45)[table.status == "ok"]
    assert abs(p.mean() - inside.mean()) < 0.01 and inside[p > 0.99].mean() > 0.995
    fifths = np.minimum(5 * p // 1, 4)
    assert (abs((p - inside).groupby(fifths).sum()) < 3.5 * (p * (1 - p)).groupby(fifths).sum() ** 0.5).all()
    assert "p_fiducial" not in reconstruct(events["area_per_channel"][:1], xenon1t)


def test_a_nan_drift_time_stands_for_every_depth(xenon1t, coverage):
    events = uniform_source(2, xenon1t, 4000, (10, 1000), (0, 96.9))
    events["r"] = np.hypot(events["x"], events["y"])
    table = reconstruct(events | {"drift_time": np.full(4000, np.nan)}, xenon1t, fiducial_radius=45)
    assert all(coverage(table, events, name, 0.98) > 0.95 for name in ("x", "y", "r", "electrons"))
    p, inside = table.p_fiducial, events["r"] < 45
    assert abs(p.mean() - inside.mean()) < 0.01 and inside[p > 0.99].mean() > 0.995 and (p > 0.99).mean() > 0.5


@pytest.mark.parametrize("radius", [0, -3, 450, np.nan, [40, 41], "40"])
def test_a_radius_outside_the_detector_is_refused(xenon1t, radius):
    with pytest.raises(InputError, match="up to the detector's radius"):
        reconstruct(np.ones(248), xenon1t, fiducial_radius=radius)


def test_a_method_with_no_posterior_has_no_p_fiducial(xenon1t):
    with pytest.raises(InputError, match="has no posterior"):
        reconstruct(np.ones(248), xenon1t, "tpf", fiducial_radius=40)
