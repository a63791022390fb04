from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtpc import InputError, log_likelihood, reconstruct, simulate
from tests.checks import assert_close

EVENTS = 256
NAMES = ["x", "y", "electrons"]


@jax.jit
def with_gradients(detector, areas, point, depth):
    """Each event's value and score, and the gradient of their sum in the detector."""

    def total(detector, point):
        values = log_likelihood(detector, areas, *point, depth)
        return jnp.nansum(values), values

    (by_detector, score), values = jax.grad(total, (0, 1), has_aux=True)(detector, point)
    return values, score, by_detector


def flawed(detector):
    errors = {"position_error": 0.1, "distortion_error": 0.5, "yield_error": 0.03, "lifetime_error": 0.05}
    tubes = replace(detector.tubes, model_error=jnp.float32(0.05))
    return replace(detector, tubes=tubes, **jax.tree.map(jnp.float32, errors)).with_dead([70, 100, 200])


def sample(detector, electrons, seed=0):
    random = np.random.default_rng(seed)
    point = np.float32([*random.uniform(-27, 27, (2, EVENTS)), np.full(EVENTS, electrons)])
    depth = random.uniform(0, 90, EVENTS).astype("f")
    events = jax.tree.map(np.array, simulate(seed, detector, *point, depth))
    events["area_per_channel"][::2, 90] = np.nan
    return events, point, depth


@pytest.mark.parametrize(("errors", "electrons"), [(False, 50), (False, 1e6), (True, 3000)])
def test_its_maximum_and_curvature_are_the_methods_and_its_score_has_mean_zero(xenon1t, errors, electrons):
    detector = flawed(xenon1t) if errors else xenon1t
    events, truth, depth = sample(detector, electrons)
    table = reconstruct(events, detector)
    best, sd = (table[[name + end for name in NAMES]].to_numpy("f").T for end in ("", "_sd"))

    def score(point):
        return sd * np.asarray(with_gradients(detector, events["area_per_channel"], point, depth)[1])

    steps = sd * np.eye(3, dtype="f")[:, :, None]
    covariance = np.linalg.inv(np.transpose([score(best - step) - score(best + step) for step in steps]) / 2)
    assert_close(np.nanmedian(covariance.diagonal(axis1=1, axis2=2), axis=0) ** 0.5, 1, atol=0.05)
    assert np.nanmedian(abs(np.einsum("eij,je->ie", covariance, score(best))), axis=1).max() < 0.1
    at_truth = score(truth)
    assert (abs(np.nanmean(at_truth, axis=1)) < 3.5 * np.nanstd(at_truth, axis=1) / EVENTS**0.5).all()


def test_it_resolves_a_bright_events_peak_in_single_precision(xenon1t):
    events, truth, depth = sample(xenon1t, 1e6)
    step = np.float32([[2e-3], [0], [0]])
    (below, left, _), (above, right, _) = (
        with_gradients(xenon1t, events["area_per_channel"], truth + sign * step, depth) for sign in (-1, 1)
    )
    assert_close(above - below, (left + right)[0] * step[0], atol=0.02)


def test_the_detectors_score_has_mean_zero_and_finds_a_wrong_constant(xenon1t):
    def scores(detector, seed):
        events, truth, depth = sample(xenon1t, 25, seed)
        found = with_gradients(detector, events["area_per_channel"], truth, depth)[2]
        return found.electron_lifetime, found.photons_per_electron, found.pattern.width, found.top_fraction

    right = np.array([scores(xenon1t, seed) for seed in range(12)])
    assert (abs(right.mean(axis=0)) < 3.5 * right.std(axis=0) / len(right) ** 0.5).all()
    wider = replace(xenon1t, pattern=replace(xenon1t.pattern, width=1.03 * xenon1t.pattern.width))
    assert scores(wider, 0)[2] < -3 * right[:, 2].std()


def test_a_bad_event_costs_no_other_its_value_or_its_gradient(xenon1t):
    events, point, depth = sample(xenon1t, 25)
    areas = events["area_per_channel"]
    before = with_gradients(xenon1t, areas, point, depth)[0]
    areas[0], areas[1], areas[2, 3], point[0, 3], point[2, 4], areas[5, :20] = 0, np.nan, np.inf, np.nan, 0, -0.1
    values, *gradients = with_gradients(xenon1t, areas, point, depth)
    assert np.isnan(values[:4]).all() and values[4] == -np.inf and np.isfinite(values[5])
    assert (values[6:] == before[6:]).all() and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_arguments_broadcast_and_wrong_ones_are_refused(xenon1t):
    def shape(*arguments):
        return jax.eval_shape(lambda areas: log_likelihood(xenon1t, areas, *arguments[1:]), arguments[0]).shape

    assert shape(np.ones((5, 127)), np.zeros((3, 1)), 0, 25) == (3, 5)
    for arguments, cause in [((np.ones(100), 0, 0, 25), "248 tubes"), ((np.ones((2, 248)), [0, 1, 2], 0, 25), "broad")]:
        with pytest.raises(InputError, match=cause):
            shape(*arguments)
