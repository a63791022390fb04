"""`jaxtpc train`, on a detector that differs from its drawing in a simulator that shares no code with ours."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtpc import InputError, TpcNetwork, event_posteriors, reconstruct, train
from jaxtpc.cli import main
from tests.checks import answered, assert_close

pytestmark = pytest.mark.unoptimised
TUBES = 3 * np.append(0, np.exp(1j * np.pi * np.arange(6) / 3))
GAINS = np.array([1.0, 0.7, 1.3, 0.9, 1.2, 0.8, 1.1])


def mean_counts(at, depth, electrons):
    """The field pulls electrons inwards and twists them, a third are lost, and the light is broader than drawn."""
    at_s2 = at * (1 - (0.02 + 0.01j) * depth)
    return 12 * (electrons * np.exp(-depth / 25))[:, None] * GAINS * (1 + abs(at_s2[:, None] - TUBES) ** 2 / 6) ** -1.5


def labelled(count, electrons=None, seed=0):
    random = np.random.default_rng(seed)
    at, depth = (
        4 * random.random(count) ** 0.5 * np.exp(2j * np.pi * random.random(count)),
        random.uniform(0, 10, count),
    )
    electrons = np.full(count, electrons or np.exp(random.uniform(np.log(15), np.log(100), count)))
    area = random.poisson(mean_counts(at, depth, electrons)).astype(float)
    return {"area_per_channel": area, "x": at.real, "y": at.imag, "electrons": electrons, "depth": depth}


def timed(events, detector):
    return events | {"drift_time": np.asarray(detector.drift_time(events["depth"].astype("f")))}


def exact_positions(events):
    """The posterior's mean under the true model, given the total count."""
    grid = (np.linspace(-4, 4, 50)[:, None] + 1j * np.linspace(-4, 4, 50)).ravel()
    grid, found = grid[abs(grid) < 4], []
    for area, depth in zip(events["area_per_channel"], events["depth"], strict=True):
        light = mean_counts(grid, depth, np.ones(1))
        log_likelihood = np.log(light / light.sum(axis=1, keepdims=True)) @ area
        found.append(np.average(grid, weights=np.exp(log_likelihood - log_likelihood.max())))
    return np.real(found), np.imag(found)


def test_a_network_from_a_bare_drawing_nears_the_true_model_and_flags_strangers(
    lab, lab_file, tmp_path, capsys, errors, coverage
):
    for seed in (0, 1):
        np.savez(tmp_path / f"{seed}.npz", **timed(labelled(5000, seed=seed), lab))
    files, network = [str(tmp_path / f"{seed}.npz") for seed in (0, 1)], tmp_path / "network.npz"
    with pytest.raises(SystemExit, match="0"):
        main(["train", *files, "--detector", str(lab_file), "-o", str(network)])
    assert "1,000" in capsys.readouterr().out and 0.92 < TpcNetwork.load(network).scores.coverage["all"] < 0.98

    events = timed(labelled(1000, 40, seed=2), lab)
    np.savez(data := tmp_path / "events.npz", **events)
    options = ["--detector", str(lab_file), "--method", "npe", "--network", str(network)]
    with pytest.raises(SystemExit, match="0"):
        main(["reconstruct", str(data), *options, "-o", str(tmp_path / "positions.parquet")])
    table = answered(pd.read_parquet(tmp_path / "positions.parquet"), 0.98)
    assert np.nanmean(errors(table.x, table.y, events)) < 1.08 * errors(*exact_positions(events), events).mean()
    assert table.electrons.mean() == pytest.approx(40, rel=0.03)
    for name in ("x", "y", "electrons"):
        assert 0.92 < coverage(table, events, name, 0.98) < 0.98, name

    area = events["area_per_channel"]
    for strangers in (20 * area, area / 20, area * [0, 9, 0, 0, 9, 0, 0]):
        status = reconstruct(events | {"area_per_channel": strangers}, lab, "npe", network=network).status
        assert (status == "outside the training range").mean() > 0.95
    with pytest.raises(InputError, match="trained for a detector with another layout"):
        reconstruct(np.ones(248), "xenon1t", "npe", network=network)


@pytest.mark.slow
def test_a_stored_network_still_opens_and_its_draws_are_those_of_the_table(lab, errors):
    events, network = timed(labelled(200, 40, seed=3), lab), Path(__file__).parents[1] / "stored/2/tpc_network.npz"
    table = reconstruct(events, lab, "npe", network=network)
    assert np.nanmean(errors(table.x, table.y, events)) < 1.1 * errors(*exact_positions(events), events).mean()
    [posterior], row = event_posteriors(events, lab, "npe", rows=[0], network=network), table.iloc[0]
    assert_close([*posterior.mean(), *posterior.sd()], [row.x, row.y, row.x_sd, row.y_sd], atol=0.03)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda events: {name: values[:50] for name, values in events.items()}, "50 events have light"),
        (lambda events: events | {"x": 10 * events["x"]}, "give them in cm"),
        (lambda events: events | {"x": -events["x"], "y": -events["y"]}, "from the brightest tube"),
        (lambda events: {name: events[name] for name in ("area_per_channel", "x", "y")}, "x, y, electrons"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(lab, change, cause):
    with pytest.raises(InputError, match=cause):
        train(change(labelled(3000)), lab)
