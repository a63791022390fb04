from functools import partial

import jax
import numpy as np
import pytest
from scipy import stats

from jaxtpc import InputError, Posterior, calibration_check, predictive_check

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("width", [0.5, 1, 2])
def test_coverage_follows_the_posteriors_width(width):
    nodes = np.linspace(-9, 9, 2001)
    posterior = Posterior(nodes[:, None], stats.norm.pdf(nodes, 0, width))
    check = calibration_check([posterior] * 2000, stats.norm.ppf((np.arange(2000) + 0.5) / 2000))
    assert check.coverage(0.95)[0] == pytest.approx(2 * stats.norm.cdf(1.96 * width) - 1, abs=0.005)
    assert (check.p_values[0] > 0.05) == (width == 1)


def test_ranks_of_integers_are_uniform_and_runs_without_an_answer_are_counted():
    coin = Posterior(np.array([[0], [1]]), np.array([0.7, 0.3]))
    check = calibration_check([Posterior(coin.samples, np.full(2, np.nan)), *[coin] * 999], np.arange(1000) % 10 < 3)
    assert check.unanswered == 1 and check.p_values[0] > 0.01


def test_a_predictive_check_gives_the_normal_tail_for_a_python_simulator():
    posterior = Posterior(RANDOM.normal(size=(4000, 1)), np.full(4000, 1 / 4000))
    check = predictive_check(
        jax.random.key(0), posterior, lambda _, theta: RANDOM.normal(float(theta[0])), 2.0, draws=1500
    )
    assert check.p_values[0] == pytest.approx(2 * stats.norm.sf(2 / 2**0.5), abs=0.04)


def test_failed_simulations_are_counted_and_never_pass_a_check():
    check = partial(
        predictive_check, jax.random.key(0), Posterior(np.zeros((1, 1)), np.ones(1)), observed="1", summary=float
    )
    results = iter(["1.5", None, np.float32("nan")])
    assert check(simulator=lambda *_: next(results), draws=3).failures == 2
    with pytest.raises(InputError, match="all 3 simulations failed"):
        check(simulator=lambda *_: None, draws=3)
