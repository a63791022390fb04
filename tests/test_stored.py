"""What each format version stored must open in every later release. Never rewrite these files."""

from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxtpc import AskTell, Detector, NeuralPosterior, Unfolding, expected_signal
from jaxtpc.io.tables import read_table

FIRST = Path(__file__).parent / "stored" / "1"


def test_a_detector():
    mean = expected_signal(Detector.load(FIRST / "detector"), 1.0, 2.0, 100, 5.0)
    np.testing.assert_allclose(mean, [438.83, 207.45, 1002.46, 306.13, 150.78, 70.72, 0], rtol=1e-3)


def test_a_detector_with_afterpulses_and_saturation():
    detector = Detector.load(FIRST.with_name("2") / "detector")
    np.testing.assert_allclose(
        expected_signal(detector, 1.0, 2.0, 100, 5.0), [390.75, 205.94, 713.57, 289.71, 154.01, 75.31, 0.0], rtol=1e-3
    )
    assert detector.yield_at_s2 and detector.distortion_error_map(4.0, -10.0)[0] == pytest.approx(0.2)


@pytest.mark.parametrize("suffix", ["npz", "parquet", "h5"])
def test_a_table(suffix):
    fields = read_table(FIRST / f"result.{suffix}")
    assert (fields["time"].tolist(), fields["status"].tolist()) == ([2**62, 2**62 + 1], ["ok", "empty"])
    np.testing.assert_array_equal(fields["x"], [1.5, np.nan])


def test_an_unfolding_with_its_networks():
    result = Unfolding.load(FIRST / "unfolding.npz")
    np.testing.assert_allclose(result.weights[:2], [0.959734, 0.886158], rtol=1e-5)
    np.testing.assert_allclose(result.replicas["weight_0"][:2], [0.61525, 0], rtol=1e-5)
    np.testing.assert_allclose(result.reweight([-1.0, 1.0]), [0.69386, 1.28470], rtol=1e-4)


def test_a_search():
    search = AskTell(jax.random.key(0), dist.Uniform(-1, 1), [0.5], max_simulations=100).resume(FIRST / "search.npz")
    assert search.remaining == 97


def test_a_neural_posterior():
    """Of the mean of two normals with a standard deviation of 0.5."""
    posterior = NeuralPosterior.load(FIRST.with_name("2") / "neural_posterior.npz").posterior(0, [1.0, -2.0])
    np.testing.assert_allclose([posterior.mean(), posterior.sd()], [[1, -2], [0.5, 0.5]], atol=0.1)


def test_an_unfolding_with_its_fit_and_errors():
    result = Unfolding.load(FIRST.with_name("2") / "unfolding.npz")
    np.testing.assert_allclose(result.weights[:2], [3.19655, 0.378124], rtol=1e-4)
    np.testing.assert_allclose(result.reweight([[-0.5, 0], [1, 1]]), [0.374193, 6.180046], rtol=1e-3)
    assert result.status == "ok" and result.histogram(np.ones(200), 1).errors == pytest.approx(22.782, rel=1e-3)


def test_an_unfolding_with_collections_and_categories():
    events = {"jets": [[[1.0, 0.5]], [[2.0, 1.0], [0.5, 0.2]]], "muons": [[[0.3]], [[2.5]]], "channel": ["mumu", "ee"]}
    result = Unfolding.load(FIRST.with_name("2") / "collections.npz")
    np.testing.assert_allclose(result.reweight(events), [0.332542, 9.363863], rtol=1e-3)
