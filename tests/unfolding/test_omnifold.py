import re
import subprocess
import sys
from weakref import ref

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest

from jaxtpc import Events, InputError, Particles, Unfolding, omnifold
from jaxtpc.nn import batches
from jaxtpc.nn.batches import in_batches
from jaxtpc.unfolding import api
from jaxtpc.unfolding.fit.basis import features_of
from jaxtpc.unfolding.inputs.encoding import Encoding
from jaxtpc.unfolding.samples import sample_of
from jaxtpc.unfolding.scores import distances, triangular

KEY = jax.random.key(0)
BLUR, MEAN, WIDTH = 0.5, 0.3, 0.8


def gaussians(n_data, n_sim, dim=1, seed=0):
    """Data, sim and gen, and the truth."""
    random = np.random.default_rng(seed)
    truth, gen = random.normal(MEAN, WIDTH, (n_data, dim)), random.normal(0, 1, (n_sim, dim))
    return truth + random.normal(0, BLUR, truth.shape), gen + random.normal(0, BLUR, gen.shape), gen, truth


def moments(values, weights=None):
    mean = np.average(values, 0, weights)
    return np.array([mean, np.sqrt(np.average((values - mean) ** 2, 0, weights))])


@pytest.fixture(scope="module")
def small():
    data, sim, gen, _ = gaussians(5000, 5000, dim=2)
    return data, sim, gen, omnifold(KEY, data, sim, gen)


@pytest.mark.filterwarnings("ignore:The detector level")
def test_each_iteration_follows_the_analytic_one(dim=2):
    data, sim, gen, _ = gaussians(60_000, 60_000, dim)
    result, mean, variance = omnifold(KEY, data, sim, gen, iterations=5), 0.0, 1.0
    for weights in result.push_weights:  # one step of EM keeps a normal normal
        gain = variance / (variance + BLUR**2)
        mean, variance = mean + gain * (MEAN - mean), gain * BLUR**2 + gain**2 * (WIDTH**2 + BLUR**2)
        np.testing.assert_allclose(moments(gen, weights).T, [[mean, variance**0.5]] * dim, atol=0.02)
    np.testing.assert_allclose(moments(gen, result.weights).T, [[MEAN, WIDTH]] * dim, atol=0.03)
    np.testing.assert_allclose(moments(sim, result.pull_weights[0]), moments(data), atol=0.02)
    np.testing.assert_allclose(result.push_weights.sum(axis=1), 60_000)


@pytest.mark.filterwarnings("ignore:The detector level")
def test_late_iterations_are_whole_ones(same_curves):
    random = np.random.default_rng(0)
    gen, truth = random.normal(0, 1, 15_000), random.normal(0, 0.15, 15_000)
    result = omnifold(KEY, random.normal(truth, 0.7), random.normal(gen, 0.7), gen, iterations=15)
    variances = [1.0]
    for _ in range(20):
        gain = variances[-1] / (variances[-1] + 0.49)
        variances.append(gain * 0.49 + gain**2 * (0.15**2 + 0.49))
    assert variances[20] < moments(gen, result.weights)[1] ** 2 < variances[11]


@pytest.mark.parametrize(("n_data", "n_sim"), [(15_000, 300), (300, 15_000)])
def test_small_and_lopsided_samples(n_data, n_sim):
    misses = []
    for seed in range(4):
        data, sim, gen, truth = gaussians(n_data, n_sim, seed=seed)
        misses.append(moments(gen, omnifold(KEY, data, sim, gen).weights) - moments(truth))
    assert np.sqrt(np.mean(np.square(misses))) < 0.07  # 300 events alone give 0.04


def test_units_column_order_and_the_scale_of_weights_do_not_matter(small):
    data, sim, gen, clean = small
    frames = [pd.DataFrame(values * [1e6, 1e-9] + [3e9, 0], columns=["a", "b"]) for values in (data, sim, gen)]
    frames[0] = frames[0][["b", "a"]].assign(unused=np.nan)
    before = [frame.copy() for frame in frames]
    result = omnifold(KEY, *frames, prior_weights=np.full(5000, 1e-9), data_weights=np.full(5000, 3))
    np.testing.assert_allclose(result.weights, 3 * clean.weights, rtol=1e-3)
    np.testing.assert_allclose(result.reweight(frames[2][["b", "a"]]), result.weights, rtol=1e-4)
    assert all(frame.equals(copy) for frame, copy in zip(frames, before, strict=True))


def test_the_order_of_named_features_changes_no_weight(small, tmp_path):
    *arrays, clean = small
    sim, gen = (pd.DataFrame(values[:, ::-1], columns=["b", "a"]) for values in arrays[1:])
    result = omnifold(KEY, arrays[0][:, ::-1], sim, gen)  # an array is matched to the order that was given
    np.testing.assert_array_equal(result.weights, clean.weights)
    result.save(tmp_path / "result.npz")
    for given in (gen, gen.to_numpy()):
        np.testing.assert_allclose(Unfolding.load(tmp_path / "result.npz").reweight(given), clean.weights, rtol=1e-4)


def test_a_seed_fixes_the_result_in_either_precision(small):
    *samples, clean = small
    with jax.enable_x64(True):
        np.testing.assert_array_equal(omnifold(KEY, *samples).weights, clean.weights)
    assert not np.array_equal(omnifold(jax.random.PRNGKey(1), *samples).weights, clean.weights)


def test_a_constant_feature_is_harmless(small):
    *samples, clean = small
    result = omnifold(KEY, *(np.column_stack([values[:, 0], np.full(5000, 7)]) for values in samples))
    first = samples[2][:, 0]
    np.testing.assert_allclose(moments(first, result.weights), moments(first, clean.weights), atol=0.02)


def test_data_and_prior_weights_count(small):
    _, sim, gen, _ = small
    tilt = np.exp(0.4 * gen[:, 0])
    result = omnifold(KEY, sim, sim, gen, data_weights=tilt)
    np.testing.assert_allclose(moments(gen, result.weights), moments(gen, tilt), atol=0.03)
    result = omnifold(KEY, sim, sim, gen, data_weights=tilt, prior_weights=tilt * (np.arange(5000) > 0))
    assert result.weights[0] == 0 and np.std(result.weights[1:] / tilt[1:]) < 0.1


def test_a_saved_result_weights_new_events_in_a_fresh_process(small, tmp_path):
    _, _, gen, result = small
    np.testing.assert_allclose(result.reweight(gen[:100], np.full(100, 2)), 2 * result.weights[:100], rtol=1e-4)
    result.save(tmp_path / "result.npz")
    script = "import sys, jaxtpc; print(jaxtpc.Unfolding.load(sys.argv[1]).reweight([[0.5, -1.0]])[0])"
    printed = subprocess.run([sys.executable, "-c", script, tmp_path / "result.npz"], capture_output=True, check=True)
    assert float(printed.stdout) == pytest.approx(result.reweight([[0.5, -1.0]])[0])
    np.testing.assert_array_equal(Unfolding.load(tmp_path / "result.npz").push_weights, result.push_weights)


@pytest.mark.unoptimised
def test_any_flax_classifier(small, tmp_path):
    data, sim, gen, _ = small
    model = nn.Sequential([nn.Dense(32), nn.LayerNorm(), nn.tanh, nn.Dense(2)])
    result = omnifold(KEY, data, sim, gen, model=model)
    np.testing.assert_allclose(moments(gen, result.weights).T, [[MEAN, WIDTH]] * 2, atol=0.06)
    result.save(tmp_path / "result.npz")
    with pytest.raises(InputError, match="Sequential; pass one as model"):
        Unfolding.load(tmp_path / "result.npz")
    np.testing.assert_allclose(Unfolding.load(tmp_path / "result.npz", model).reweight(gen), result.weights, rtol=1e-4)


@pytest.mark.unoptimised
def test_the_papers_preset_has_its_sizes(small):
    data, sim, gen, _ = small
    result = omnifold(KEY, data, sim, gen, preset="paper", iterations=3)
    assert result.reweighter.network.widths == (100, 100, 100) and result.detector_losses.shape == (3, 20, 2)
    np.testing.assert_allclose(moments(gen, result.weights).T, [[MEAN, WIDTH]] * 2, atol=0.08)


def test_padded_particles_with_empty_jets(tmp_path):
    random = np.random.default_rng(0)

    def padded(rate):
        used = np.arange(15) < random.poisson(rate, (6000, 1))
        return used[..., None] * np.dstack([random.exponential(1, used.shape), random.normal(size=used.shape)])

    data, gen = padded(2.6), padded(2.0)
    result, counts = omnifold(KEY, data, gen, gen, iterations=2), Particles.from_padded(gen).counts
    assert np.average(counts, weights=result.weights) == pytest.approx(2.6, abs=0.08)
    assert result.weights[counts == 0].sum() == pytest.approx((data[:, 0, 0] == 0).sum(), rel=0.15)
    result.save(tmp_path / "result.npz")
    again = Unfolding.load(tmp_path / "result.npz").reweight(Particles.from_padded(gen[:, ::-1]))
    np.testing.assert_allclose(again, result.weights, rtol=1e-4)


def test_every_slot_of_fixed_size_events_is_encoded():
    pairs = np.tile([[50.0, 13], [5.0, 11]], (51_000, 1)) * np.random.default_rng(0).uniform(
        [1, 1], [2, 1], (102_000, 2)
    )
    sample = sample_of(Particles(pairs, np.full(51_000, 2)))
    batch = in_batches(Encoding.learn(sample)(sample), np.arange(1000), size=1000).at(0)
    second = np.asarray(batch.particles)[1:2000:2]
    assert second[:, 0].std() > 0.5 and (second[:, -2:] == [1, 0]).all()


def test_kinds_of_particle_reach_the_networks_and_the_fit_as_indicators():
    def jets(ids, charges):
        count = (counts := random.poisson(3, 3000)).sum()
        columns = random.exponential(size=count), random.choice(ids, count), random.choice(charges, count)
        return sample_of(Particles(np.column_stack(columns), counts))

    random = np.random.default_rng(0)
    encoding, sample = Encoding.learn(jets([11, 22, 211], [-1, 1])), jets([-5, 11, 13, 22, 211, 2212], [-1, 0, 1])
    inputs, particles = encoding(sample), sample.particles
    expected = particles.values[:, [1, 1, 1, 2, 2]] == [11, 22, 211, -1, 1]  # the simulation lacks the other values
    batch = in_batches(inputs, np.arange(3000), size=4096).at(0)
    np.testing.assert_array_equal(np.asarray(batch.particles)[: len(expected), 2:], expected)
    means = [np.bincount(particles.event, each * particles.pt_share(), 3000) for each in expected.T]
    np.testing.assert_allclose(features_of(inputs)[:, -5:].T, means, atol=1e-6)


def test_the_batches_are_freed_before_the_fit(small, monkeypatch):
    tables, held, zeros, nominal = [], [], batches._zeros, api.nominal
    monkeypatch.setattr(batches, "_zeros", lambda *given: tables.append(ref((made := zeros(*given)).base)) or made)
    monkeypatch.setattr(api, "nominal", lambda *given: held.extend(each() for each in tables) or nominal(*given))
    omnifold(KEY, *small[:3])
    assert [each is None for each in held] == [True, True]


def test_a_rare_value_counts_in_the_distance():
    rare, common = (sample_of(np.arange(1000) < count) for count in (40, 600))
    assert distances(rare, common, [np.ones(1000)]).iloc[0, 0] == pytest.approx(
        triangular(np.array([4, 96]), np.array([60, 40]))
    )


def test_other_iterations_and_numbers_of_events_need_no_compiling(small, traces):
    data, sim, gen, _ = small
    traces.clear()
    omnifold(5, data[:-7], sim[:-30], gen[:-30], iterations=np.int64(2))
    assert not [name for name in traces if re.search("train|logits|initial|pull|push", name)]


def test_bad_input_is_refused_with_its_cause(small):
    data, sim, gen, _ = small
    holed, along = data.copy(), np.ones((5000, 2)) * data[:, :1]
    holed[17, 1] = np.nan
    for given, options, cause in [
        ((holed, sim, gen), {}, "data: column '1' is nan in row 17"),
        ((data + 8, sim, gen), {}, "100% of the events lie outside the simulation's range"),
        ((data + 8 * (np.arange(5000) < 250)[:, None], sim, gen), {}, "5% of the events lie outside"),
        ((along + np.array([0.5, 0]), along, gen), {}, "no overlap"),
        ((data[:, :1], sim, gen), {}, "has 1 features, but the simulation has 2"),
        ((data, sim, gen[1:]), {}, "sim has 5000 events and gen 4999"),
        ((data[:5], sim, gen), {}, "at least 20"),
        ((data, sim, gen), {"data_weights": -np.ones(5000)}, "data: its weights sum to -5000"),
        ((data, Events(sim, np.ones(5000)), gen), {}, "sim has weights and gen has none"),
        ((data, Events(sim, passes=np.full(5000, 2)), gen), {}, "sim: 'passes' is 2 in row 0"),
        ((data, Events(sim, passes=np.arange(5000) < 9), gen), {}, "has 9 events that pass both levels"),
        ((data, sim, gen), {"background": Events(data, np.full(5000, 2))}, "in data events"),
        ((data, sim, gen), {"signals": {"h": sim}}, "signal 'h': must be a pair"),
        ((data, sim, gen), {"variations": {"3": np.ones(5000)}}, "kept for the replicas"),
        ((data, sim, gen), {"variations": {"data_up": np.ones(5000)}}, "kept for the replicas"),
        ((data, Events(sim, np.ones(5000)), gen), {"prior_weights": np.ones(5000)}, "give only one set"),
        ((data, sim, Events(gen, np.ones(5000), np.arange(5000) > 9)), {}, "leaves the fakes with none"),
        ((data, sim, gen), {"replicas": 3}, "must be a jaxtpc.Replicas"),
        ((data, sim, gen), {"angles": ["phi"]}, "unknown angle 'phi'"),
        ((data * 90, sim * 90, gen), {"angles": ["0"]}, "give it in radians"),
        ((data, sim, gen), {"model": "pfn"}, "has no particles"),
    ]:
        with pytest.raises(InputError, match=cause):
            omnifold(KEY, *given, **options)
