import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxtpc import AskTell, InputError
from tests.checks import assert_close, assert_identical


def start(observed=(1.0, -2.0), **settings):
    return AskTell(jax.random.key(0), [dist.Uniform(-5, 5)] * 2, np.array(observed), **settings)


def advance(search, count=None):
    random, theta = np.random.default_rng(search.remaining), search.ask(count)
    search.tell(theta, [None if random.random() < 0.1 else random.normal(row, 0.3) for row in theta])


def test_a_python_simulator_that_fails_at_times_resumes_as_if_unbroken(tmp_path):
    unbroken = start()
    unbroken.save(tmp_path / "run.npz")
    while unbroken.remaining:
        advance(unbroken, 35)
        resumed = start().resume(tmp_path / "run.npz")
        advance(resumed, 35)
        resumed.save(tmp_path / "run.npz")
    posterior = unbroken.posterior()
    assert_identical(resumed.posterior().samples, posterior.samples)
    assert_close(posterior.mean(), [1, -2], atol=0.1)
    assert_close(posterior.sd(), 0.3, rtol=0.25)
    assert posterior.simulations == 300 and 15 < posterior.failures < 50
    assert np.median(abs(unbroken.theta[-100:] - [1, -2])) < 1


def test_no_more_is_asked_or_taken_than_the_limit():
    search = start()
    first, second = search.ask(200), search.ask(200)
    assert len(second) == 100 and len(np.unique(np.vstack([first, second]), axis=0)) == 300
    with pytest.raises(InputError, match="still out"):
        search.ask()
    search.tell(first, first)
    with pytest.raises(InputError, match="more than the 100"):
        search.tell(first, first)


def test_bad_results_and_files_are_refused_and_nothing_is_lost(tmp_path):
    search = start()
    advance(search)
    search.save(tmp_path / "run.npz")
    with pytest.raises(InputError, match="gives 3 values"):
        search.tell(np.zeros((2, 2)), [[1, 2], [1, 2, 3]])
    assert search.remaining == 250
    with pytest.raises(InputError, match=r"run\.npz: is for another observation"):
        start(observed=(1.0, 2.0)).resume(tmp_path / "run.npz")
    with pytest.raises(InputError, match="another prior"):
        AskTell(jax.random.key(0), [dist.Uniform(0, 9)] * 2, [1.0, -2.0]).resume(tmp_path / "run.npz")
    with pytest.raises(InputError, match="too few"):
        start().posterior()
