"""What goes in is what the user meant, or is refused with the cause. Nothing here compiles a method."""

import random
from collections import OrderedDict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions.transforms import ExpTransform, OrderedTransform
from scipy import stats

from jaxtpc import AskTell, InputError, Posterior, abc_pmc, bolfi, npe
from jaxtpc.inference.layout import Layout
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import observed_summary, traced_simulator
from tests.checks import assert_close

KEY, OTHER_KEY = jax.random.split(jax.random.key(0))
BOX, RANDOM, CALLS = [dist.Uniform(-5, 5)] * 2, np.random.default_rng(0), iter(range(99))
EACH = pytest.mark.parametrize("method", [abc_pmc, bolfi, npe])


class Size(NamedTuple):
    width: float
    height: float


NAMED = [
    {"width": 1.0, "height": 4.0},
    OrderedDict(width=1.0, height=4.0),
    Size(1.0, 4.0),
    pd.Series({"height": 4.0, "width": 1.0}),
    pd.DataFrame({"width": [1.0], "height": [4.0]}),
    pd.DataFrame({"value": {"width": 1.0, "height": 4.0}}),
    np.array([(1.0, 4.0)], [("width", "f"), ("height", "f")]),
]
TABLE = np.arange(6.0).reshape(3, 2)
SAME = [
    *((observed, simulated) for observed in NAMED for simulated in NAMED),
    (pd.DataFrame(TABLE, columns=["b", "a"]), TABLE),
    (pd.DataFrame(TABLE, columns=["b", "a"]), {"a": TABLE[:, 1], "b": TABLE[:, 0]}),
    (TABLE.reshape(1, 6), TABLE),
    (np.ma.array(TABLE), list(TABLE)),
    (([1.0, 2.0], 3.0), Size([1.0, 2.0], 3.0)),
    (TABLE.T, Size(*TABLE.T)),
    ({"z": np.array([1.0 + 0j, 3j])}, {"z": [1, 3j]}),
]


def noisy(key, theta):
    return theta + jax.random.normal(key, (2,))


def test_the_same_values_meet_whatever_holds_them():
    for observed, simulated in SAME:
        layout = Layout.of(None, observed, is_observed=True)
        assert layout.vector(None, simulated).tolist() == observed_summary(None, observed).tolist()
    assert observed_summary(None, np.array([1 + 2j, 3 + 4j])).tolist() == [1, 3, 2, 4]


def test_a_table_of_results_is_read_by_name():
    search = AskTell(KEY, BOX, {"width": 1.0, "height": 4.0})
    search.tell(np.zeros((1, 2)), pd.DataFrame({"width": [2.0], "height": [5.0]}))
    assert search.summaries.tolist() == [[5, 2]]


@EACH
@pytest.mark.parametrize(
    ("simulator", "observed", "summary", "cause"),
    [
        (lambda *x: dict(zip("ba", noisy(*x), strict=True)), [1.0, 2.0], None, "the same names"),
        (lambda *x: dict(zip("ba", noisy(*x), strict=True)), pd.Series({"a": 1, "c": 2}), None, "the same names"),
        (lambda *x: jnp.tile(noisy(*x), (3, 1)), TABLE.T, None, "transpose"),
        (lambda *x: jnp.tile(noisy(*x), (3, 1)), TABLE.T, jnp.ravel, "transpose"),
        (lambda *x: jnp.tile(noisy(*x), (3, 1)), TABLE.T.tolist(), jnp.ravel, "transpose"),
        (
            lambda *x: {"a": jnp.tile(noisy(*x), (3, 1))},
            {"a": TABLE.T},
            lambda data: data["a"].ravel(),
            "'a'; transpose",
        ),
        (lambda *x: Size(*jnp.tile(noisy(*x), (3, 1)).T), TABLE, None, "transpose"),
        (lambda *x: (noisy(*x), x[1][:1]), ([1.0], [2.0, 3.0]), None, "2 values for '0'"),
        (noisy, np.ma.array([1.0, -999], mask=[0, 1]), None, "value 1 .* masked"),
        (noisy, np.ma.array([1, -999], mask=[0, 1]), jnp.asarray, "value 1 .* masked"),
    ],
)
def test_observations_that_could_be_misread_are_refused(method, simulator, observed, summary, cause):
    with pytest.raises(InputError, match=cause):
        method(KEY, simulator, BOX, observed, summary=summary)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (lambda theta: theta[2], "2 parameters"),
        (jax.jit(lambda theta: jnp.exp(theta)[2]), "2 parameters"),
        (lambda theta: theta[1:3], r"theta\[1:3\]"),
        (lambda theta: theta[np.array([0, 2])], "2 parameters"),
        (lambda theta: theta[jnp.array([0, 2])], "2 parameters"),
        (lambda theta: RANDOM.normal(size=2), "Generator.normal"),
        (lambda theta: np.random.default_rng(1).normal(), "Generator.normal"),
        (lambda theta: stats.norm.rvs(random_state=1), "RandomState"),
        (lambda theta: random.Random(1).gauss(), "Random"),
        (jax.jit(lambda theta: theta * RANDOM.random()), "Generator.random"),
        (lambda theta: jax.random.normal(jax.random.key(1)), "key of its own"),
        (lambda theta: jax.random.normal(OTHER_KEY), "key of its own"),
        (lambda theta: next(CALLS), "from call to call"),
    ],
)
def test_missing_parameters_and_shared_noise_are_refused(term, cause):
    with pytest.raises(InputError, match=cause):
        abc_pmc(KEY, lambda key, theta: noisy(key, theta) + term(theta), BOX, [1.0, 2.0])


@pytest.mark.parametrize("draw", [jax.random.gamma, jax.random.t, jax.random.poisson])
def test_a_key_of_its_own_is_refused_in_any_sampler_and_the_given_key_is_not(draw):
    def simulator(key, theta, own=None):
        rate = jnp.exp(noisy(key, theta))
        return draw(jax.random.fold_in(key, 1) if own is None else own, rate, (2,))

    layout = Layout.of(None, [1.0, 2.0], is_observed=True)
    traced_simulator(KEY, simulator, None, layout, 2)
    with pytest.raises(InputError, match="key of its own"):
        traced_simulator(KEY, lambda *inputs: simulator(*inputs, OTHER_KEY), None, layout, 2)


def test_a_sound_simulator_with_loops_and_open_slices_is_not_refused():
    def simulator(key, theta):
        def walk(place, key):
            return place + jax.random.poisson(key, jnp.exp(theta[-1])).astype(float), None

        return jax.lax.scan(walk, theta[:2] + theta[1:], jax.random.split(key, 3))[0]

    simulate = traced_simulator(KEY, simulator, None, Layout.of(None, [1.0, 2.0], is_observed=True), 2)
    assert jax.eval_shape(simulate, KEY, np.zeros((5, 2), "f")).shape == (5, 2)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (lambda: dist.Uniform(np.array([0, 5]), np.array([5, 0])).to_event(1), "swap"),
        (lambda: dist.TransformedDistribution(dist.Uniform(5, 0), ExpTransform()), "swap"),
        (lambda: dist.TruncatedNormal(low=3.0, high=1.0), "swap"),
        (lambda: dist.LogUniform(2.0, 2.0), "as a number"),
        (lambda: dist.Uniform(0, np.inf), "finite"),
        (lambda: dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)), "improper"),
        (lambda: dist.ProjectedNormal(np.ones(3)), "no free coordinates"),
        (lambda: [dist.Delta(1.0), 2.0], "fixes every parameter"),
    ],
)
def test_priors_that_cannot_be_meant_are_refused(prior, cause):
    with jax.numpy_dtype_promotion("standard"), pytest.raises(InputError, match=cause):
        Prior.of(prior())


def test_fixed_parameters_have_no_coordinate_and_a_transformed_prior_keeps_its_bounds():
    base = dist.Uniform(np.zeros(2), 1, validate_args=False)
    prior = Prior.of([2.5, dist.TransformedDistribution(base, OrderedTransform()), dist.Uniform(7, 7)])
    assert jax.jit(prior.constrain)(jnp.array([0.5, 0.0])).tolist() == [2.5, 0.5, 1.5, 7]
    log_prob = jax.jit(jax.vmap(prior.log_prob))(jnp.array([[2.5, 0.5, 2.5, 7], [2.5, 1.5, 3.5, 7]]))
    assert log_prob.tolist() == [pytest.approx(-np.log(2)), -np.inf]


def test_an_angle_is_summarised_across_its_seam():
    angles = Prior.of([dist.VonMises(0.0, 1.0), dist.Uniform(0, 2 * np.pi), dist.Uniform(0, 7)]).angles
    true = np.array([3.1, 6.25, 0.0]) + 0.1 * stats.norm.ppf((np.arange(1000) + 0.5) / 1000)[:, None]
    low = np.array([-np.pi, 0, 0])
    posterior = Posterior((true - low) % (2 * np.pi) + low, np.full(1000, 1e-3), angles=angles)
    mean, sd, interval = jax.jit(lambda each: (each.mean(), each.sd(), each.hpd()))(posterior)
    assert_close(mean, [3.1, 6.25, np.pi], atol=1e-3)
    assert_close(sd[:2], 0.1, rtol=0.01)
    assert_close(interval[:2], [[2.904, 3.296], [6.054, 6.446]], atol=5e-3)
