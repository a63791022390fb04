"""Columns that nearly have one of our names are read with their unit, or refused."""

import logging

import numpy as np
import pandas as pd
import pytest

from jaxtpc import InputError
from jaxtpc.cli.options import naming_of
from jaxtpc.io.columns import numbers
from jaxtpc.io.pieces import Naming
from jaxtpc.reconstruction.events import check_drift_unit
from jaxtpc.reconstruction.fields import named_fields, read_events, request_for
from jaxtpc.reconstruction.scores import truth_of
from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.inputs.study import process_of, study_of

AREAS = {"area_0": [1.0, 2.0], "area_1": [3.0, 4.0]}
X, WEIGHTS = np.arange(30.0), 1 + np.arange(30) % 3


@pytest.fixture(params=["python", "csv", "parquet"])
def given(request, tmp_path):
    """A table as a DataFrame or as a file."""

    def saved(columns, name="table"):
        frame, path = pd.DataFrame(columns), tmp_path / f"{name}.{request.param}"
        return frame if request.param == "python" else getattr(frame, f"to_{request.param}")(path) or path

    return saved


@pytest.mark.parametrize(
    ("name", "ns"),
    [
        *[(name, 1) for name in ("drift_time_ns", "Drift Time [ns]", "DriftTime", "drift_times", "t_drift")],
        *[(name, 1e3) for name in ("drift_time_us", "Drift time (µs)", "driftTimeUs", "drift-time/μs")],
        ("drift time in ms", 1e6),
        ("drift_time_s", 1e9),
    ],
)
def test_a_drift_time_is_read_in_its_unit(given, name, ns):
    fields = named_fields(given(AREAS | {name: np.array([2e5, np.nan]) / ns}))
    np.testing.assert_allclose(fields["drift_time"], [2e5, np.nan])


def test_a_duration_carries_its_own_unit():
    fields = named_fields(pd.DataFrame(AREAS | {"drift_time_us": pd.to_timedelta([200, None], "us")}))
    np.testing.assert_array_equal(numbers("drift_time", fields["drift_time"]), [2e5, np.nan])


@pytest.mark.parametrize("name", ["drift", "drift_time_samples", "dirft_time", "dead", "saturated", "alive0"])
def test_a_doubtful_column_of_events_is_refused_with_both_remedies(given, name):
    with pytest.raises(InputError, match=f"--rename '{name}=.*--ignore '{name}'"):
        named_fields(given(AREAS | {name: [1, 0]}))


def test_our_own_name_settles_any_doubt_and_two_spellings_do_not(given):
    others = {"drift_time_us": [7, 7], "drift_velocity": [1, 1], "n_saturated_channels": [0, 0]}
    assert named_fields(given(AREAS | others | {"drift_time": [5, 6]}))["drift_time"].tolist() == [5, 6]
    with pytest.raises(InputError, match="both 'drift_time_us' and 'drift_time_ns'"):
        named_fields(given(AREAS | others | {"drift_time_ns": [5, 6]}))


def test_a_detectors_setting_raises_no_doubt(given):
    assert "drift_time" not in named_fields(given(AREAS | {"max_drift_time": 2e6}))


def test_microseconds_are_refused_beside_a_column_with_a_unit_and_among_wrong_pairs(xenon1t):
    times = np.linspace(10, 600, 8)
    for columns in [{"drift_time": times, "drift_time_us": times}, {"drift_time": np.append(times, [1200, 1900])}]:
        with pytest.raises(InputError, match="give it in ns"):
            check_drift_unit(columns, xenon1t)


def test_two_columns_cannot_be_given_one_name():
    with pytest.raises(InputError, match="two columns one name"):
        naming_of(["a=drift_time", "b=drift_time"], None)


def test_the_user_names_or_leaves_out_a_column_and_is_told_what_was_read(tmp_path, caplog):
    pd.DataFrame(AREAS | {"Drift": [2, 3], "dead": 0, "note": "a", "run": 7}).to_csv(path := tmp_path / "e.csv")
    request = request_for(None, [], False, 10, Naming({"drift": "drift_time_us"}, ["de*"]))
    with caplog.at_level(logging.INFO, "jaxtpc.input"):
        [piece] = read_events(path, request, None)
    assert piece.fields["drift_time"].tolist() == [2000, 3000]
    told = "area_per_channel, drift as drift_time (from us), run. Left unread: dead, note."
    assert caplog.messages == [f"Read 2 rows of {path}: {told}"]
    with pytest.raises(InputError, match="unknown column to rename 'drfit'; did you mean 'drift'"):
        next(read_events(path, request._replace(naming=Naming({"drfit": "drift_time"})), None))


@pytest.mark.parametrize(
    ("columns", "x"),
    [
        ({"x": 1.0, "y": 0.0}, 1),
        ({"X [mm]": 10.0, "y_cm": 0.0}, 1),
        ({"x": 1.0, "y": 0.0, "endtime": 5}, None),
        ({"x": 1.0, "y": 0.0, "x_mlp": 1.0}, None),
        ({"x": 1.0, "y": 0.0, "time": 5, "type": 2}, None),
        ({"x": 1.0, "y": 0.0, "endtime": 5, "x_true": 2.0, "y_true": 0.0}, 2),
        ({"x": 1.0, "y": 0.0, "endtime": 5, "electrons": 25}, 1),
    ],
)
def test_straxens_positions_are_no_truth(given, columns, x):
    truth = truth_of(named_fields(given(AREAS | columns)), 2)
    assert (truth if truth is None else truth.x[0]) == x


def study(given, data, mc=None):
    data, mc = given({"x": X} | data, "data"), given({"gen_x": X, "sim_x": X} | (mc or {}), "mc")
    if isinstance(data, pd.DataFrame):
        return study_of(data, process_of(mc.drop(columns="gen_x"), mc[["gen_x"]]))
    return read_study(Sources([data], [mc]))[0]


@pytest.mark.parametrize("name", ["weights", "EventWeight", "Weight", "evt_weight", "sim_weights"])
def test_weights_are_read_in_any_spelling_and_are_no_feature(given, name):
    found = study(given, {name: WEIGHTS, "pass_reco": X > 0}, {name: WEIGHTS, "gen_weights": WEIGHTS})
    np.testing.assert_array_equal(found.data.weights, WEIGHTS * (X > 0))
    np.testing.assert_array_equal([found.mc.sim.weights, found.mc.gen.weights], [WEIGHTS] * 2)
    assert len(found.mc.sim.names) == 1


@pytest.mark.parametrize(
    "name", ["w", "wgt", "wieght", "mc_weight", "weight_nominal", "genWeight", "sim_wgt", "passed"]
)
def test_a_doubtful_column_of_a_sample_is_refused(given, name):
    with pytest.raises(InputError, match=f"(?i)'{name}' may or may not be"):
        study(given, {name: WEIGHTS})


def test_a_feature_or_a_variation_raises_no_doubt(given):
    data = {"w": X, "btag_weight": X, "height": X, "weight_up": WEIGHTS, "gen_weight": WEIGHTS}
    found = study(given, data, {"sim_w": X, "sim_btag_weight": X, "sim_weight_up": WEIGHTS})
    assert (found.data.weights == 1).all() and len(found.mc.sim.names) == 3


def test_a_generators_weight_is_the_simulations_at_both_levels(given):
    found = study(given, {}, {"genWeight": WEIGHTS})
    np.testing.assert_array_equal([found.mc.sim.weights, found.mc.gen.weights], [WEIGHTS] * 2)


def test_weights_given_as_an_argument_stand_for_a_column_of_another_spelling():
    data = pd.DataFrame({"x": X, "Weight": WEIGHTS, "mc_weight": 5})
    found = study_of(data, process_of({"x": X}, {"x": X}), data_weights=data.Weight)
    np.testing.assert_array_equal(found.data.weights, WEIGHTS)


def test_a_cross_section_is_read_in_its_unit(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, column in zip(paths, [{"CrossSection": 6}, {"cross section [fb]": 2000}], strict=True):
        pd.DataFrame({"gen_x": X, "sim_x": X} | column).to_csv(path)
    weights = read_study(Sources(paths[:1], paths))[0].mc.gen.weights
    assert weights.reshape(2, -1).sum(axis=1) == pytest.approx([6, 2])
