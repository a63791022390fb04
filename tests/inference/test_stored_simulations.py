"""`fit_npe`, and the file of a neural posterior."""

import json
from functools import wraps

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions.transforms import OrderedTransform

from jaxtpc import DiscNormal, InputError, NeuralPosterior, fit_npe
from jaxtpc.inference.npe.stored import stored_summaries
from jaxtpc.inference.prior_descriptions import described, rebuilt
from tests.checks import assert_close, assert_identical

RANDOM, BOX = np.random.default_rng(0), [dist.Uniform(-5, 5)] * 2
THETA = np.column_stack([np.sort(RANDOM.uniform(-5, 5, 1000)), RANDOM.uniform(-5, 5, 1000)])
X = RANDOM.normal(THETA[:, None], 1, (1000, 4, 2))


def average(draws):
    return np.mean(draws, axis=0)


def test_the_posterior_is_the_analytic_one_after_saving_and_loading(tmp_path):
    trained, path, observed = (
        fit_npe(0, THETA, X, BOX, summary=average),
        tmp_path / "network.npz",
        [[0, -2], [1, -1], [1, -3], [2, -2]],
    )
    trained.save(path)
    posterior = NeuralPosterior.load(path, summary=average).posterior(1, observed)
    assert_close([posterior.mean(), posterior.sd()], [[1, -2], [0.5, 0.5]], atol=0.1)
    assert_identical(posterior.samples, trained.posterior(1, observed).samples)
    with pytest.raises(InputError, match="summary 'average'; give it"):
        NeuralPosterior.load(path)
    with pytest.raises(InputError, match="summary 'average'; give it"):
        NeuralPosterior.load(path, summary=np.median)
    with pytest.raises(InputError, match="summary 'average' that gave other values"):
        NeuralPosterior.load(path, summary=wraps(average)(lambda draws: np.median(draws, axis=0)))
    with pytest.raises(InputError, match="another prior"):
        NeuralPosterior.load(path, prior=[dist.Uniform(-6, 6)] * 2, summary=average)

    arrays = dict(np.load(path, allow_pickle=False))
    metadata = json.loads(str(arrays["jaxtpc"]))
    np.savez(path, **arrays | {"jaxtpc": json.dumps(metadata | {"prior": None})})
    with pytest.raises(InputError, match="prior of your own"):
        NeuralPosterior.load(path, summary=average)
    assert NeuralPosterior.load(path, prior=BOX, summary=average).posterior(1, observed).status == "ok"
    np.savez(path, jaxtpc=arrays["jaxtpc"])
    with pytest.raises(InputError, match="is damaged"):
        NeuralPosterior.load(path, summary=average)


def test_usual_priors_come_back_from_their_description_and_others_have_none():
    class Own(dist.Normal):
        pass

    usual = [
        dist.Normal(np.zeros(2), 1.0).to_event(1),
        dist.LogUniform(1.0, 9.0).expand([2]),
        dist.TruncatedNormal(1.0, 2.0, low=0.0),
        dist.MultivariateNormal(np.zeros(2), np.array([[2.0, 1], [1, 2]])),
        dist.TransformedDistribution(dist.Normal(np.zeros(2), 1.0), OrderedTransform()),
        *(dist.Beta(2.0, 3.0), dist.Poisson(3.0), dist.VonMises(1.0, 2.0), dist.Delta(2.0), DiscNormal([0, 1], 2, 3)),
    ]
    again = rebuilt(json.loads(json.dumps(described(usual))))
    assert [(type(part), part.shape()) for part in again] == [(type(part), part.shape()) for part in usual]
    assert_close(again[3].covariance_matrix, [[2, 1], [1, 2]], rtol=1e-6)
    assert (again[2].low, again[2].base_dist.scale) == (0, 2) and described([Own()]) is None


def test_runs_are_read_from_tables_dictionaries_and_lists():
    table = pd.DataFrame(X[:3, 0], columns=["a", "b"])
    for x in (table, table.to_dict("list"), table.to_dict("records"), table.to_records(index=False)):
        layout, summaries = stored_summaries(x, None)
        assert layout.names == ("a", "b") and summaries.tolist() == X[:3, 0].tolist()
    assert np.isnan(stored_summaries([None, [1, 2]], None)[1]).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize(
    ("theta", "x", "cause"),
    [
        (THETA.T, X, r"shape \(2, 1000\)"),
        (THETA[:50], X[:50], "50 runs"),
        (THETA + 1, X, "outside the prior"),
        (THETA / 2, X, "does not follow the prior"),
        (THETA, np.nan * X, "no run that succeeded"),
        (THETA, {"a": X, "b": X[1:]}, "lengths"),
    ],
)
def test_simulations_that_would_mislead_are_refused(theta, x, cause):
    with pytest.raises(InputError, match=cause):
        fit_npe(0, theta, x, BOX)


def test_a_run_of_nan_is_a_failure_even_if_the_summary_hides_it():
    _, summaries = stored_summaries(
        np.array([[0.5, 1.5], [np.nan, np.nan]]), lambda run: np.histogram(run, [0, 1, 2])[0]
    )
    assert np.isnan(summaries).tolist() == [[False, False], [True, True]]
