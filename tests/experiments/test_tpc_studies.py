import numpy as np
import pandas as pd
import pytest

from experiments import charge, position, toy
from experiments.paper import signed_rank_test


def written(folder):
    return {path.stem for path in folder.iterdir()}


def test_the_toy_study_finds_the_exact_mean(tmp_path):
    errors = toy.main(["--quick", "-o", str(tmp_path)])
    assert abs(errors["ABC, Euclidean"] - errors["exact"]).mean() < 0.025 < errors["exact"].mean() < 0.08
    assert written(tmp_path) == {"figure-2", "figure-3", "figure-4", "table-1", "toy-errors"}


def test_the_position_study(tmp_path):
    table = position.main(["--quick", "-o", str(tmp_path)])
    assert table.xs(("BOLFI, Bray-Curtis", "all"), level=[1, 2]).ratio.between(0.5, 1.8).all()
    assert pd.read_csv(tmp_path / "table-2.csv").value.tolist() == [50, 1, 5, 300, 1000]
    assert written(tmp_path) == {"figure-5", "figure-6", "figure-7", "table-2", "table-3"}


def test_the_charge_study(tmp_path):
    means = charge.main(["--quick", "-o", str(tmp_path)])["mean"]
    assert means["x, y", 25, "BOLFI, log-normal", "all"] < 1.3 and means["e", 25, "BOLFI, log-normal", "all"] < 2.5
    assert written(tmp_path) == {"figure-8", "figure-9", "figure-10", "table-4"}


def test_the_interval_of_the_median_covers_and_agrees_with_the_test():
    tests = pd.DataFrame(signed_rank_test(pd.Series(row)) for row in np.random.default_rng(0).laplace(size=(600, 60)))
    covers = (tests.low < 0) & (tests.high > 0)
    assert covers.mean() == pytest.approx(0.95, abs=0.02) and (covers == (tests["Wilcoxon p"] > 0.05)).mean() > 0.99
