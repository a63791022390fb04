"""Each method through `on_host`, against the analytic posterior of a normal."""

import os
import subprocess
import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxtpc import InputError, abc_pmc, bolfi, npe, on_host, train_npe
from jaxtpc.inference.host import host_runs
from tests.checks import assert_close, assert_identical

KEY, BOX = jax.random.key(0), [dist.Uniform(-5, 5)] * 2


def simulator(generator, theta):
    if generator.random() < 0.1:
        raise RuntimeError("the job was lost")
    return {"file": generator.normal(theta, 0.5).tolist()}


def read(result):
    return result["file"]


@pytest.mark.parametrize(("method", "count"), [(abc_pmc, 5000), (bolfi, 300), (npe, 1000)])
def test_a_plain_simulator_gives_the_analytic_posterior_and_counts_exceptions(method, count, capsys):
    posterior = method(KEY, on_host(simulator), BOX, {"file": [1.0, -2.0]}, summary=read, max_simulations=count)
    assert_close(posterior.mean(), [1, -2], atol=0.15)
    assert_close(posterior.sd(), 0.5, rtol=0.2)
    assert posterior.status == "ok" and posterior.simulations == count
    assert int(posterior.failures) == pytest.approx(0.1 * count, abs=count**0.5)
    assert f"{count}/{count}" in capsys.readouterr().err


def test_workers_are_other_processes_and_draw_the_same_numbers():
    def calls_a_program(generator, theta):
        script = f"import random; print(random.Random({generator.integers(2**31)}).gauss({theta[0]}))"
        return float(subprocess.check_output([sys.executable, "-S", "-c", script])), os.getpid()

    found = []
    for workers in (1, 2):
        with host_runs(on_host(calls_a_program, workers, progress=False), None, None, 6) as simulate:
            found.append(simulate(KEY, np.zeros((6, 1))))
    assert_identical(found[0][:, 0], found[1][:, 0])
    assert len(set(found[0][:, 0])) == 6 and os.getpid() not in found[1][:, 1]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_simulator_may_reuse_its_output_buffer(workers):
    buffer = np.zeros(2)
    simulator = on_host(lambda generator, _: generator.random(out=buffer), workers, progress=False)
    with host_runs(simulator, None, None, 300) as simulate:
        assert len(set(simulate(KEY, np.zeros((300, 1)))[:, 0])) == 300


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda generator, theta: generator.normal(theta[2]), "300 of 300 .* first exception was IndexError"),
        (lambda generator, theta: np.random.default_rng(0).normal(theta), "share one draw"),
        (lambda generator, theta: generator.normal(size=generator.integers(1, 3)), "values"),
        (lambda generator, theta: generator.normal(theta[1:3]), r"reads theta\[1:3\], but the prior has 2"),
    ],
)
def test_a_simulator_that_cannot_be_right_is_refused(function, cause):
    with pytest.raises(InputError, match=cause):
        train_npe(KEY, on_host(function), BOX, max_simulations=300)


KEPT = np.random.default_rng(1)


@pytest.mark.parametrize(("other", "workers"), [(lambda: np.random.default_rng(3), 1), (lambda: KEPT, 2)])
def test_shared_noise_beside_the_generator_is_refused(other, workers):
    plain = on_host(lambda generator, theta: generator.normal(theta, 0.05) + other().normal(0, 0.5, 2), workers)
    with pytest.raises(InputError, match="generator of its own"), host_runs(plain, None, None, 2) as runs:
        runs(KEY, np.zeros((2, 2)))


def test_a_generator_that_is_seeded_from_the_given_one_is_accepted():
    plain = on_host(lambda generator, theta: np.random.RandomState(generator.integers(2**31)).normal(theta))
    with host_runs(plain, None, None, 2) as runs:
        assert len(np.unique(runs(KEY, np.zeros((2, 2))))) == 4
