import jax
import numpy as np
import pytest

from experiments.gaussians import CASES, misses, moments, toy
from jaxtpc import Events, Replicas, Training, Unfolding, Variation, check_unfolding, omnifold
from jaxtpc.unfolding.uncertainty import replicas

KEY = jax.random.key(0)


@pytest.mark.parametrize("case", CASES[1:])
def test_gaussians_with_each_complication(case, same_curves):
    found, errors = misses(case, seed=0, count=15_000)
    assert (abs(found) < [0.025, 0.025, 0.02]).all() and (abs(found) < 2 * errors).all() and (errors < 0.04).all()


def test_the_values_of_events_that_fail_are_never_read():
    given, _, _ = toy("fakes beyond a cut", 0, 5000)
    marked = given["gen"]._replace(values=np.nan_to_num(given["gen"].values, nan=-999))
    np.testing.assert_equal(omnifold(KEY, **given).columns, omnifold(KEY, **given | {"gen": marked}).columns)


def test_nothing_is_invented_where_the_simulation_is_right():
    random = np.random.default_rng(0)
    truth, gen = random.normal(size=(2, 5000, 2))
    right = omnifold(KEY, random.normal(truth, 0.5), random.normal(gen, 0.5), gen)
    assert right.effective_events > 4950 and right.unsupported.empty
    wrong = omnifold(KEY, **toy("plain", 0, 5000)[0])
    assert wrong.agreement.p_value.iloc[0] < 1e-10 < 0.05 < wrong.agreement.p_value.iloc[-1]
    assert wrong.status == right.status == "ok" and wrong.unsupported.empty


def test_data_that_no_weights_can_match_are_said_to_disagree(tmp_path):
    given, _, _ = toy("plain", 0, 5000)
    given["data"][:400] = np.random.default_rng(0).normal(1, 0.03, 400)  # far narrower than the resolution
    with pytest.warns(UserWarning, match="The detector level disagrees"):
        omnifold(KEY, **given).save(tmp_path / "result.npz")
    result = Unfolding.load(tmp_path / "result.npz")
    assert result.status == "disagrees" and result.agreement.p_value.iloc[-1] < 1e-6


def test_too_few_iterations_disagree_and_their_errors_reach_the_truth(same_curves):
    given, gen, _ = toy("plain", 0, 15_000)
    given["data"] += 0.5
    with pytest.warns(UserWarning, match="disagrees"):
        found = omnifold(KEY, **given, iterations=1).histogram(gen, [0.8, 9])
    assert 0.5 < (7500 - found.values[0]) / found.errors[0] < 2


def test_an_angle_wraps_and_a_feature_may_be_missing(tmp_path):
    random = np.random.default_rng(0)

    def events(centre, lacking, lowest):
        phi, second = random.vonmises(centre, 1, 5000), random.normal(size=5000)
        second[random.random(5000) < lacking] = np.nan
        seen = (phi + random.normal(0, 0.3, 5000) - lowest) % (2 * np.pi) + lowest
        return (Events({"phi": angle, "second": second}, optional=["second"]) for angle in (seen, phi))

    (data, _), (sim, gen) = events(np.pi + 0.5, 0.6, lowest=0), events(np.pi, 0.3, lowest=-np.pi)
    omnifold(KEY, data.values, sim, gen, angles=["phi"]).save(tmp_path / "result.npz")
    result = Unfolding.load(tmp_path / "result.npz")
    assert np.angle(-result.weights @ np.exp(1j * gen.values["phi"])) == pytest.approx(0.5, abs=0.1)
    assert np.average(np.isnan(gen.values["second"]), weights=result.weights) == pytest.approx(0.6, abs=0.02)
    assert result.status == "ok" and result.unsupported.empty
    ends = result.reweight({"phi": [-np.pi, np.pi], "second": [np.nan] * 2})
    assert ends[0] == pytest.approx(ends[1], rel=1e-4)


def test_the_linear_errors_are_those_of_bootstraps():
    given, gen, _ = toy("background", 0, 5000)
    *drawn, resampled = (
        omnifold(key, **given, replicas=replicas).histogram(gen, [-2, -0.5, 0.3, 1, 3]).table()
        for key, replicas in [(0, None), (1, None), (2, None), (3, None), (0, Replicas(50, 50))]
    )
    np.testing.assert_allclose(drawn[0].error_regularisation, resampled.error_regularisation, rtol=1e-3)
    linear = (sum(each**2 for each in drawn) / len(drawn)) ** 0.5  # one set of projections scatters by 15%
    for source, tolerance in {"error_data": 0.3, "error_simulation": 0.35}.items():
        np.testing.assert_allclose(linear[source], resampled[source], rtol=tolerance)


def test_replicas_compile_nothing_and_resume_only_from_the_same_run(tmp_path, monkeypatch, traces):
    given, gen, _ = toy("plain", 0, 5000)
    given["iterations"] = 2
    omnifold(KEY, **given)
    traces.clear()
    runs, iterated = [], replicas.log_push_after
    monkeypatch.setattr(replicas, "log_push_after", lambda *arguments: runs.append(1) or iterated(*arguments))
    whole = omnifold(KEY, **given, replicas=Replicas(3, 2, 2))
    assert list(whole.histogram(gen, 3).covariances) == ["data", "simulation", "training", "regularisation"]
    assert all("regularisation" in name for name in whole.columns if "hessian" in name)
    np.testing.assert_allclose(whole.weights, (whole.replicas["weight_seed_0"] + whole.replicas["weight_seed_1"]) / 2)

    runs.clear()
    omnifold(KEY, **given, replicas=Replicas(2, 1, 1, tmp_path))
    next(tmp_path.glob("*weight_0.entry")).write_bytes(b"cut short")
    resumed = omnifold(KEY, **given, replicas=Replicas(3, 2, 2, tmp_path))
    assert len(runs) == 3 + 4 and not [name for name in traces if "train" in name or "pull" in name]
    np.testing.assert_equal(resumed.columns, whole.columns)
    omnifold(KEY, **given | {"data": given["data"] + 1e-3}, replicas=Replicas(1, 1, 1, tmp_path))
    assert len(runs) == 7 + 2


def test_another_simulation_shifts_the_result_as_its_detector_says():
    (given, gen, _), (other, _, _) = toy("plain", 0, 5000), toy("plain", 1, 5000)
    variations = {"same": (given["sim"] + 0.2, gen), "other": (other["sim"] + 0.2, other["gen"])}
    variations["none"] = np.ones(5000)
    result = omnifold(KEY, **given, variations=variations)
    np.testing.assert_allclose(result.replicas["weight_none"], result.weights, rtol=1e-5)
    for weights in (result.replicas["weight_same"], result.replicas["weight_other"]):
        np.testing.assert_allclose((moments(gen, weights) - moments(gen, result.weights)), [-0.2, 0, 0], atol=0.04)


def test_variations_follow_closed_forms_however_small():
    random = np.random.default_rng(0)
    gen, truth = random.normal(0, 1, (5000, 2)), random.normal(0.3, 0.9, (5000, 2))
    sim, noise, order = random.normal(gen, 0.4), random.normal(size=(5000, 2)), random.permutation(5000)
    variations = {
        "small": Variation(sim=sim + np.array([0.005, 0])),
        "shuffled": (sim[order], gen[order]),
        "efficiency": Variation(sim_weights=np.full(5000, 1.25)),
        "rate": Variation(background=1.2),
        "shape": Variation(background=Events(noise + np.array([0.1, 0]), np.full(5000, 0.1))),
        "luminosity": Variation(luminosity=1.1),
    }
    data, background = np.vstack([random.normal(truth, 0.4), noise[:500]]), Events(noise, np.full(5000, 0.1))
    result = omnifold(KEY, data, sim, gen, background=background, variations=variations)
    totals, means = (result.histogram(gen[:, 0], [-9, 9], mean_of=each).shifts for each in (None, gen[:, 0]))
    for name, change in {"efficiency": -1000, "rate": -100, "luminosity": 4950 / 1.1 - 5000}.items():
        assert totals[name][1] == pytest.approx(change, abs=0.5)
    assert [means["small"][1], means["shape"][1]] == pytest.approx([-0.005, -0.01], rel=0.15)
    table = result.histogram(gen[:, 0], [-1, 0, 1, 2]).table()
    assert (table.error_shuffled < 0.01 * table.error_data).all() and "efficiency, rate" in str(result)
    assert means["data"][1] == pytest.approx(np.sqrt(5000 * 0.97 + 500 * 1.09) / 5000, rel=0.3)


def test_a_variation_of_the_fakes_changes_their_share():
    given, _, _ = toy("fakes", 0, 5000)
    real = given["gen"].passes
    result = omnifold(KEY, **given, variations={"more": Variation(sim_weights=np.where(real, 1, 2))})
    assert result.replicas["weight_more"].sum() == pytest.approx(5000 * real.mean() / (2 - real.mean()), rel=0.02)


def test_training_sets_the_epochs_and_the_learning_rate():
    given, _, _ = toy("plain", 0, 5000)
    with pytest.warns(UserWarning, match="disagrees"):
        result = omnifold(KEY, **given, iterations=1, training=Training(epochs=3, learning_rate=1e-9))
    assert result.detector_losses.shape == (1, 3, 2) and np.ptp(result.weights) < 1e-3 * result.weights.mean()


def test_the_checks_find_a_hidden_variable_that_moves_the_response():
    random = np.random.default_rng(0)
    (gen, pileup, harmless), (truth, others) = random.normal(size=(3, 10_000)), random.normal(size=(2, 5000))
    data, sim = random.normal(truth + 0.6 * others, 0.1), random.normal(gen + 0.6 * pileup, 0.1)
    checks = check_unfolding(KEY, data, sim, gen, hidden={"pileup": pileup, "harmless": harmless})
    assert checks.summary.passed.tolist() == [True, True, True, False, True] and len(checks.pulls) == 5 * 8


def two_features(seed, nature, see=lambda z: z, **levels):
    """Two features at both levels: the result, the particle level, and a large sample of the truth."""
    random = np.random.default_rng(seed)
    gen, truth = random.normal(size=(5000, 2)), nature(random.normal(size=(200_000, 2)))
    data, sim = (random.normal(see(each), 0.4) for each in (truth[:5000], gen))
    seen, real = (levels.get(name, lambda z: np.ones(len(z), bool)) for name in ("seen", "real"))
    result = omnifold(KEY, data[seen(truth[:5000])], Events(sim, passes=seen(gen)), Events(gen, passes=real(gen)))
    return result, gen, truth[real(truth)]


@pytest.mark.parametrize(
    ("hidden", "edges"),
    [
        ({"see": lambda z: np.column_stack([z.sum(axis=1), 0 * z[:, 0]])}, [-9, -1, 0, 1, 9]),
        ({"seen": lambda z: z[:, 0] < 1}, [-9, 0, 1, 2, 9]),
        ({"real": lambda z: abs(z[:, 0]) < 1}, [-1, -0.6, 0.6, 1]),
    ],
    ids=["only their sum is seen", "a blind region", "fakes beyond two edges"],
)
def test_the_errors_span_what_the_detector_cannot_tell(hidden, edges):
    result, gen, truth = two_features(0, lambda z: z + np.array([0.4, 0]), **hidden)
    found = result.histogram(gen[:, 0], edges)
    pulls = (found.values - np.histogram(truth[:, 0], edges)[0] / 40) / found.errors
    assert abs(pulls).max() < 2.5 and np.median(found.errors / found.values) < 0.4


def test_the_errors_draws_are_independent_of_events_made_with_the_same_seed():
    random = np.random.default_rng(0)
    gen, truth = random.integers(0, 100, (2, 5000))
    found = omnifold(0, random.normal(truth, 3), random.normal(gen, 3), gen).histogram(gen, [0, 49.5, 100])
    assert (found.table().error_data < 1.5 * np.sqrt(found.values)).all()
