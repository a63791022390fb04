from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

from jaxtpc import Detector, InputError, reconstruct, simulate
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.reconstruction.api import METHODS
from tests.checks import answered, assert_close


@pytest.fixture(scope="module")
def events(xenon1t):
    return uniform_source(0, xenon1t, 12, electrons=(1, 30))


@pytest.mark.parametrize("method", METHODS)
def test_bad_events_get_a_status_and_change_no_other_row(xenon1t, events, method):
    clean = events["area_per_channel"]
    areas = clean.copy()
    areas[0], areas[2], areas[4, 9], areas[6, :127] = 0, np.nan, np.inf, 0
    areas[8] *= 1000
    before, after = (reconstruct(given, xenon1t, method) for given in (clean, areas))
    assert after.status[[0, 2, 4, 6]].tolist() == ["empty", "no data", "infinite area", "no light in the top array"]
    assert after.drop(columns="status").iloc[[0, 2, 4, 6]].isna().all(axis=None)
    assert after[1::2].notna().all(axis=None)
    pd.testing.assert_frame_equal(after[1::2], before[1::2], check_exact=True)
    assert reconstruct(areas[:1], xenon1t, method).columns.equals(after.columns)


@pytest.mark.parametrize(
    ("electrons", "depth", "tolerance"),
    [((5, 200), (0, 0), 0.08), ((25, 25), (60, 90), 0.2), ((3000, 9000), (0, 90), 0.15)],
)
def test_bolfi_infers_the_charge_like_the_likelihood(xenon1t, electrons, depth, tolerance):
    tubes = replace(
        xenon1t.tubes, model_error=xenon1t.tubes.model_error + 0.03, area_scale=2 * xenon1t.tubes.area_scale
    )
    xenon1t = replace(xenon1t, tubes=tubes)
    events = uniform_source(1, xenon1t, 48, electrons, depth)
    bolfi, exact = (answered(reconstruct(events, xenon1t, method)) for method in ("bolfi", "likelihood"))
    for name in ("x", "y", "electrons"):
        assert (abs(bolfi[name] - exact[name]) / exact[f"{name}_sd"]).median() < 0.2
        assert (bolfi[f"{name}_sd"] / exact[f"{name}_sd"]).median() == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_hard_events_get_a_right_answer_or_a_status(xenon1t, method):
    """On the axis; at the wall, on either side of ±π; under a dead tube, a saturated one and a dead sector; with
    1e7 pe; with one pe; and with light only at the bottom."""
    x, y = np.array(
        [[0, 0], [-47.9, 0], [-47, -1e-3], [-47, 1e-3], [0, 0], [0, 0], [40, 0], [10, 20], [0, 0], [0, 0]]
    ).T
    electrons = np.array([200] * 7 + [4e5, 1, 200])
    areas = np.array(simulate(jax.random.key(0), xenon1t, x, y, electrons)["area_per_channel"])
    alive, saturated = np.ones((10, 248), bool), np.zeros((10, 248), "i1")
    alive[4, 126], saturated[5, 126], areas[4:6, 126] = False, 1, [0, 1e4]
    alive[6] = np.hypot(*(np.asarray(xenon1t.tubes.position) - [40, 0]).T) > 14
    areas[8], areas[9, :127] = np.arange(248) == 60, 0
    table = reconstruct({"area_per_channel": areas, "alive": alive, "saturated_channel": saturated}, xenon1t, method)
    good = table.status == "ok"
    assert good[:7].all() and table.status[9] == "no light in the top array"
    assert np.isfinite(table[good].drop(columns="status")).all(axis=None) and table.x[~good].isna().all()
    assert (np.hypot(table.x, table.y)[good] <= 47.9001).all()
    if "x_sd" not in table:
        assert (np.hypot(table.x - x, table.y - y)[:6] < {"nn": 2}.get(method, 16)).all()
        return
    assert (np.maximum(abs(table.x - x) / table.x_sd, abs(table.y - y) / table.y_sd)[:8][good] < 4).all()
    assert table.x_sd[6] > 1.5 * table.x_sd[0]
    assert good[7] == (method != "npe")  # whose training stops at fewer electrons
    assert table.x_sd[8] >= 3 if good[8] else method == "npe"


def test_a_known_charge_is_taken_as_it_is(xenon1t, events):
    assert_close(reconstruct(events, xenon1t, "centroid", electrons=17).electrons, 17)


def test_a_tube_of_next_to_no_gain_is_dead(lab_file):
    table = pd.read_csv(lab_file.with_name("tubes.csv")).assign(gain=[1e-22, *[2e6] * 6], qe=[*[0.3] * 6, 1e-22])
    table.to_csv(lab_file.with_name("tubes.csv"))
    assert Detector.load(lab_file).tubes.alive.tolist() == [0, 1, 1, 1, 1, 1, 0]


def test_the_top_array_alone_gives_the_position(xenon1t, events):
    whole, top = (reconstruct(events["area_per_channel"][:, :tubes]) for tubes in (248, 127))
    assert (abs(top.x - whole.x) < 0.05 * whole.x_sd).all() and (top.electrons_sd > whole.electrons_sd).mean() > 0.8


@pytest.mark.parametrize("method", ["likelihood", "tpf", "npe"])
def test_the_order_of_the_events_changes_nothing(xenon1t, method):
    areas = uniform_source(0, xenon1t, 5000, (1, 100))["area_per_channel"]
    order = np.random.default_rng(0).permutation(5000)[:700]
    shuffled, plain = reconstruct(areas[order], xenon1t, method), answered(reconstruct(areas, xenon1t, method), 0.99)
    pd.testing.assert_frame_equal(shuffled, plain.iloc[order].reset_index(drop=True), atol=1e-4)


def test_a_nan_tube_is_left_out_like_a_dead_one(xenon1t, events):
    areas, alive = events["area_per_channel"].copy(), np.arange(248) != 100
    dead = reconstruct(areas, xenon1t.with_dead([100]))
    masked = [reconstruct({"area_per_channel": areas, "alive": mask}) for mask in (alive, np.tile(alive, (12, 1)))]
    masked.append(reconstruct(np.ma.masked_array(areas, np.tile(~alive, (12, 1)))))
    areas[:, 100] = np.nan
    for table in (*masked, reconstruct(areas)):
        assert (abs(table.x - dead.x) < 0.05 * dead.x_sd).all()
        assert_close(table.electrons, dead.electrons, rtol=2e-3)


@pytest.mark.parametrize("method", ["likelihood", "tpf", "centroid"])
def test_baseline_noise_is_ordinary(xenon1t, method):
    areas = uniform_source(0, xenon1t, 300)["area_per_channel"]
    noisy = areas + np.random.default_rng(0).normal(0, 0.05, areas.shape)
    before, after = (answered(reconstruct(given, xenon1t, method)) for given in (areas, noisy))
    assert abs(after.x - before.x).mean() < 0.1
    assert after.electrons.mean() == pytest.approx(before.electrons.mean(), rel=2e-3)  # noise hides dark tubes


def test_every_container_gives_the_same_table_and_is_left_unchanged(events):
    areas = events["area_per_channel"].copy()
    frame = pd.DataFrame(areas, index=range(5, 17)).add_prefix("area_").sort_index(axis=1)
    records = np.zeros(12, [("area_per_channel", "f4", 248)])
    records["area_per_channel"] = areas
    expected = answered(reconstruct(areas))
    for given in (
        areas.tolist(),
        frame,
        records,
        pd.DataFrame(areas),
        pd.Series(list(areas)),
        {"Area_per_channel": areas},
        {"area_per_channel": areas, "x": np.zeros(12)},
    ):
        pd.testing.assert_frame_equal(reconstruct(given).reset_index(drop=True), expected)
    assert reconstruct(frame).index.equals(frame.index)
    np.testing.assert_array_equal(areas, events["area_per_channel"])


def test_identifiers_keep_their_types(events):
    extra = {"time": 2**62 + np.arange(12), "run_id": np.array("007"), "tag": np.arange(12, dtype="u1")}
    table = reconstruct(events | extra, keep=["tag", "x"])
    assert table.time.tolist() == extra["time"].tolist() and table.tag.dtype == "u1" and set(table.run_id) == {"007"}
    np.testing.assert_array_equal(table.input_x, events["x"])


def test_a_frames_identifiers_keep_their_types_and_its_index_is_not_repeated(events):
    frame = pd.DataFrame(events["area_per_channel"]).add_prefix("area_").copy()
    frame = frame.assign(time=range(12), run=pd.Categorical(["a"] * 12), event=pd.array([None, *range(11)], "Int32"))
    table = reconstruct(frame.set_index("time")).reset_index()
    pd.testing.assert_frame_equal(table[["time", "run", "event"]], frame[["time", "run", "event"]])


def test_double_precision_changes_nothing(events):
    with jax.enable_x64(True):
        wide = reconstruct(events)
    pd.testing.assert_frame_equal(wide, answered(reconstruct(events)))


def test_drift_times(events):
    table = reconstruct(
        {"area_per_channel": events["area_per_channel"][:4], "drift_time": [np.nan, 101_700, 2e6, -1e5]}
    )
    np.testing.assert_allclose(table.z, [np.nan, -14.4, np.nan, np.nan], rtol=1e-5)
    assert table.status.tolist() == ["ok", "ok", *["drift time out of range"] * 2]


@pytest.mark.parametrize("method", METHODS)
def test_other_sizes_and_detector_values_need_no_compiling(xenon1t, events, method, traces):
    other = xenon1t if method in ("nn", "npe") else replace(xenon1t, top_fraction=0.9 * xenon1t.top_fraction)
    reconstruct(events["area_per_channel"][: 3 if method in ("abc", "bolfi") else None], xenon1t, method)
    traces.clear()
    for count in (1, {"bolfi": 9, "abc": 2}.get(method, 5000)):
        areas = np.resize(events["area_per_channel"], (count, 248))
        reconstruct(areas, other if method == "nn" else other.with_dead([3]), method, seed=int(other is not xenon1t))
    assert not traces


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        (np.ones((2, 200)), {}, "200 tubes, but the detector has 248"),
        ({"areas": np.ones((2, 248))}, {}, "'area_per_channel'.* is missing; found areas"),
        ({"area_per_channel": np.ones((2, 248)), "alive": np.ones(3)}, {}, "'alive' has shape"),
        ({"area_per_channel": np.ones((2, 248)), "drift_time": [30, 600]}, {}, "give it in ns"),
        (np.ones((2, 248)), {"method": "bolfy"}, "did you mean 'bolfi'"),
        (np.ones((2, 248)), {"electrons": -1}, "electrons must be"),
        (np.ones((2, 248)), {"preset": "paper"}, "takes no option 'preset'"),
        (np.ones((2, 248)), {"keep": ["tag"]}, "unknown field to keep 'tag'"),
    ],
)
def test_bad_input_is_refused_by_name(given, options, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(given, **options)
