"""Events that the model does not describe: each is right within its uncertainty, or has a status."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.real_detector import real_light_events
from jaxtpc import reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.reconstruction.screening.advice import advice
from jaxtpc.reconstruction.screening.counts import Counts, ModelError
from tests.checks import answered, assert_close

DEAD = np.random.default_rng(0).choice(248, 30, replace=False)
FAULTS = {
    "dead": lambda areas: np.where(np.isin(np.arange(248), DEAD), 0, areas),
    "hot": lambda areas: areas * np.where(np.isin(np.arange(248), [50, 110, 200]), 5, 1),
    "noisy": lambda areas: areas + np.where(np.isin(np.arange(248), [70, 180]), 4000, 0),
    "clipped": lambda areas: np.minimum(areas, 2500),
    "compressed": lambda areas: areas / (1 + areas / 15_000),
    "negative": lambda areas: np.where(np.isin(np.arange(248), [70, 180]), -9000, areas),
    "bottom off": lambda areas: np.where(
        np.arange(248) < 127, areas, np.random.default_rng(0).normal(0, 0.1, areas.shape)
    ),
    "wrong gains": lambda areas: areas * np.random.default_rng(1).lognormal(0, 0.2, areas.shape),
}


@pytest.fixture(scope="module")
def bright(xenon1t):
    return uniform_source(0, xenon1t, 600, (2000, 2000))


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_tubes_need_no_mask(bright, coverage, errors, fault):
    table = reconstruct(FAULTS[fault](bright["area_per_channel"]))
    assert all(coverage(table, bright, name, least=0.99) > 0.88 for name in ("x", "y", "electrons"))
    assert errors(table.x, table.y, bright).mean() < (0.1 if fault in ("dead", "hot", "noisy") else 0.6)
    assert table.electrons.mean() == pytest.approx(2000, rel=0.03)


def test_an_array_at_half_its_gain_widens_the_charge(bright, coverage):
    assert (
        coverage(reconstruct(bright["area_per_channel"] * np.where(np.arange(248) < 127, 1, 0.5)), bright, "electrons")
        > 0.9
    )


def test_declared_dead_tubes_are_no_imbalance(bright):
    assert reconstruct(bright | {"alive": np.arange(248) % 3 > 0}).electrons_sd.quantile(0.95) < 0.03 * 2000


def test_dead_tubes_do_not_bias_the_charge_of_dim_events(xenon1t, coverage):
    events = uniform_source(0, xenon1t, 1000)
    table = reconstruct(FAULTS["dead"](events["area_per_channel"]))
    assert table.electrons.mean() == pytest.approx(25, rel=0.03) and 0.93 < coverage(table, events, "x") < 0.98


@pytest.mark.parametrize("channel", [60, 200])
def test_an_absurd_tube_has_a_status_and_keeps_the_numbers(bright, errors, channel):
    table = reconstruct(np.where(np.arange(248) == channel, 1e28, bright["area_per_channel"]))
    assert (table.status == "absurd tube").all() and "--dead" in advice(table)
    assert errors(table.x, table.y, bright).max() < 1
    assert_close(table.electrons, 2000, rtol=0.05)


@pytest.mark.parametrize("method", ["likelihood", "tpf", "centroid"])
def test_channels_in_reverse_order_have_a_status(bright, method):
    table = reconstruct(bright["area_per_channel"][:, ::-1], method=method)
    assert (table.status == "does not fit one S2").mean() > 0.97 and np.isfinite(table.x).all()
    assert "order of the channels" in advice(table)


@pytest.mark.parametrize("electrons", [5, 25, 2000])
def test_pile_up_has_a_status_and_a_small_p_value(xenon1t, electrons):
    first, second = (uniform_source(seed, xenon1t, 500, (electrons, electrons)) for seed in (1, 2))
    apart = np.hypot(first["x"] - second["x"], first["y"] - second["y"]) > 35
    table = reconstruct(first["area_per_channel"] + second["area_per_channel"])[apart]
    assert (table.status == "does not fit one S2").mean() > 0.9 and table.p_value.median() < 1e-3


def test_a_row_depends_on_no_other(bright):
    areas = np.where(
        np.arange(600)[:, None] % 3, bright["area_per_channel"], FAULTS["dead"](bright["area_per_channel"])
    )
    together = reconstruct(areas)
    for row in (0, 1):
        alone = reconstruct(areas[row : row + 1])
        assert_close(alone.select_dtypes("floating").iloc[0], together.select_dtypes("floating").iloc[row], 1e-4, 1e-4)
    assert advice(together) is None


@pytest.mark.parametrize(("electrons", "most"), [(25, 1.1), (1000, 0.6), (10_000, 0.6)])
@pytest.mark.parametrize("method", ["likelihood", "tpf"])
def test_intervals_cover_on_the_real_light_of_xenon1t(real_data, coverage, errors, method, electrons, most):
    events = real_light_events(np.random.default_rng(1), pd.read_csv(real_data / "kr83m_light.csv"), electrons, 1000)
    table = reconstruct(events, method=method)
    assert 0.88 < coverage(table, events, "x", least=0.99) < 0.99
    assert errors(table.x, table.y, events).mean() < 1.1 * most


def test_the_real_peaks_of_xenon1t_run_whole(real_data):
    bright = answered(reconstruct(real_data / "bright.npz"))
    dead = np.loadtxt(real_data / "dead.txt", int, delimiter=",")
    masked = reconstruct(dict(np.load(real_data / "bright.npz")) | {"alive": ~np.isin(np.arange(248), dead)})
    assert bright.x_sd.between(0.15, 1).all() and np.hypot(bright.x - masked.x, bright.y - masked.y).max() < 0.1

    peaks = np.load(real_data / "peaks.npz")
    table, area = reconstruct(real_data / "peaks.npz"), peaks["area_per_channel"].sum(axis=1)
    single = (peaks["type"] == 2) & (area > 15) & (area < 45) & (peaks["width_50"] < 600)
    assert (table.status[peaks["type"] == 1] == "not an S2").all() and (table.status[single] == "ok").mean() > 0.9
    assert (table.status[(peaks["type"] == 2) & (area > 80)] == "does not fit one S2").mean() > 0.8


@pytest.mark.unoptimised
def test_the_likelihood_of_a_model_error_is_the_negative_binomials():
    mean = np.geomspace(3, 1e6, 50, dtype="f")
    seen = stats.nbinom(1 / 0.2**2, 1 / (1 + 0.2**2 * mean)).rvs(random_state=0).astype("f")
    counts, sizes = Counts(seen, mean, 1 + 0 * mean, *np.zeros(3, "f")), np.float32([0.1, 0.2, 0.4])
    found = jax.jit(jax.vmap(lambda size: counts.log_likelihood(ModelError(size, 0 * size), 1.0)))(sizes)
    exact = [
        stats.nbinom.logpmf(seen, 1 / size**2, 1 / (1 + size**2 * np.float64(mean))).sum() for size in sizes.tolist()
    ]
    assert_close(np.diff(found), np.diff(exact), atol=0.6)
