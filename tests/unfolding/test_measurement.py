import jax
import numpy as np
import pytest

from experiments.gaussians import CASES, misses, moments, pulls, toy
from jaxtpc import Events, Replicas, Unfolding, omnifold
from jaxtpc.unfolding.uncertainty import replicas

KEY = jax.random.key(0)


@pytest.mark.parametrize("case", CASES[1:5])
def test_gaussians_with_each_complication(case):
    assert (abs(misses(case, seed=0, count=20_000)) < [0.04, 0.04, 0.03]).all()


def test_it_stops_at_once_where_the_simulation_is_right_and_later_where_it_is_not():
    given, _, _ = toy("plain", 0, 5000)
    right, wrong = omnifold(KEY, **given | {"data": given["sim"][::-1]}), omnifold(KEY, **given)
    assert len(right.push_weights) == 1 and right.effective_events > 4950
    assert wrong.agreement.p_value.iloc[0] < 1e-10 < 0.05 < wrong.agreement.p_value.iloc[-1]
    assert wrong.settings["stopped"] == "the detector level agrees" and wrong.unsupported.empty


def test_momentum_sharpens_a_narrow_peak_faster_than_plain_iteration():
    random = np.random.default_rng(0)
    gen, truth = random.normal(0, 1, 20_000), random.normal(0, 0.15, 20_000)
    result = omnifold(
        KEY, truth + random.normal(0, 0.7, 20_000), gen + random.normal(0, 0.7, 20_000), gen, iterations=15
    )
    variance = 1.0
    for _ in range(15):
        gain = variance / (variance + 0.49)
        variance = gain * 0.49 + gain**2 * (0.15**2 + 0.49)
    assert 0.1 < moments(gen, result.weights)[1] < variance**0.5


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
    ends = result.reweight({"phi": [-np.pi, np.pi], "second": [np.nan] * 2})
    assert ends[0] == pytest.approx(ends[1], rel=1e-4)


def test_bootstrap_errors_are_the_scatter_between_experiments():
    assert 0.6 < np.sqrt(np.mean(np.square([pulls(seed, 5000, replicas=6) for seed in range(6)]))) < 1.7


def test_replicas_compile_nothing_and_resume_only_from_the_same_run(tmp_path, monkeypatch, traces):
    given, gen, _ = toy("plain", 0, 5000)
    omnifold(KEY, **given)
    traces.clear()
    runs, iterated = [], replicas._iterated
    monkeypatch.setattr(replicas, "_iterated", lambda *arguments: runs.append(1) or iterated(*arguments))
    whole = omnifold(KEY, **given, replicas=Replicas(3, 2, 2))
    assert list(whole.histogram(gen, 3).covariances) == ["data", "simulation", "training"]
    np.testing.assert_allclose(whole.weights, (whole.replicas["weight_seed_0"] + whole.replicas["weight_seed_1"]) / 2)

    runs.clear()
    omnifold(KEY, **given, replicas=Replicas(2, 1, 1, tmp_path))
    next(tmp_path.glob("*weight_0.npz")).write_bytes(b"cut short")
    resumed = omnifold(KEY, **given, replicas=Replicas(3, 2, 2, tmp_path))
    assert len(runs) == 3 + 4 and not [name for name in traces if "step" in name]
    np.testing.assert_equal(resumed.columns, whole.columns)
    omnifold(KEY, **given | {"data": given["data"] + 1e-3}, replicas=Replicas(1, 1, 1, tmp_path))
    assert len(runs) == 7 + 2


def test_another_simulation_shifts_the_result_as_its_detector_says():
    (given, gen, _), (other, _, _) = toy("plain", 0, 5000), toy("plain", 1, 5000)
    variations = {"same": (given["sim"] + 0.2, gen), "other": (other["sim"] + 0.2, other["gen"])}
    result = omnifold(KEY, **given, variations=variations)
    for weights in result.replicas.values():
        np.testing.assert_allclose((moments(gen, weights) - moments(gen, result.weights)), [-0.2, 0, 0], atol=0.04)
