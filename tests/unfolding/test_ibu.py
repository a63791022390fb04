import numpy as np
import pytest

from jaxtpc import Events, InputError, ibu


def test_a_blind_bin_is_marked_and_spoils_no_other():
    random = np.random.default_rng(0)
    gen, truth = random.uniform(0, 4, 40_000), random.uniform(0, 4, 8000)
    given = random.normal(truth, 0.1)[truth > 1], Events(random.normal(gen, 0.1), passes=gen > 1), gen, range(5)
    found = ibu(*given)
    assert (
        np.isnan([found.values[0], found.errors[0]]).all() and (abs(found.values - 2000) < 3 * found.errors)[1:].all()
    )
    assert found.compare(np.full(4, 2000)).dof == 3
    with pytest.raises(InputError, match="sees nothing from 0 to 1"):
        ibu(*given, scale="shape")


def test_bins_that_a_subtraction_leaves_negative():
    edges, misses, errors = np.arange(9), [], []
    for random in map(np.random.default_rng, range(40)):
        gen, truth = random.exponential(1, 10_000), random.exponential(1, random.poisson(1000))
        data = np.append(random.normal(truth, 0.5), random.uniform(-1, 9, random.poisson(2000)))
        background = Events(random.uniform(-1, 9, 10_000), np.full(10_000, 0.2))
        found = ibu(data, random.normal(gen, 0.5), gen, edges, background=background)
        misses.append(found.values + 1000 * np.diff(np.exp(-edges)))
        errors.append(found.errors)
    assert np.mean(np.abs(misses) < 2 * np.array(errors)) > 0.9 and np.max(errors) < 50
    assert (abs(np.mean(misses, axis=0)) < np.std(misses, axis=0) / 2).all()


@pytest.mark.parametrize("unit", [1000, 1e-3, -1000])
def test_the_levels_may_have_different_units(unit):
    random = np.random.default_rng(0)
    gen, truth, edges = random.uniform(1, 5, 20_000), 1 + 4 * random.beta(3, 2, 20_000), np.linspace(1, 5, 17)
    found = ibu(unit * random.normal(truth, 0.05), unit * random.normal(gen, 0.05), gen, edges)
    assert (abs(found.values - np.histogram(truth, edges)[0]) < 3 * found.errors + 5).all()


@pytest.mark.parametrize("scale", ["events", "shape"])
def test_the_simulations_covariance_is_that_of_finite_differences(scale):
    random = np.random.default_rng(0)
    gen, weights, (seen, real) = random.uniform(0, 3, 60), random.uniform(1, 2, (2, 60)), random.random((2, 60)) < 0.85
    data, sim = random.uniform(0, 3, 200), random.normal(gen, 0.5)

    def unfolded(factor):
        levels = Events(sim, weights[0] * factor, seen), Events(gen, weights[1] * factor, real)
        return ibu(data, *levels, [0, 1, 2, 3], iterations=3, scale=scale)

    shifts = np.array([unfolded(1 + step).values - unfolded(1).values for step in 1e-6 * np.eye(60)]) / 1e-6
    np.testing.assert_allclose(unfolded(1).covariances["simulation"], shifts.T @ shifts, rtol=1e-4)


def test_many_bins_with_a_long_tail():
    random = np.random.default_rng(0)
    gen, truth = random.uniform(0, 1, 20_000), random.beta(1.2, 1.2, 10_000)
    sim, data = (values * random.uniform(0, 1, values.size) ** 0.3 for values in (gen, truth))
    found = ibu(data, sim, gen, np.linspace(0, 1, 501))
    assert [found.values.sum(), found.covariance.sum()] == pytest.approx([10_000, 10_000], rel=0.01)


def test_a_bin_with_no_data_still_rejects_a_prediction():
    random = np.random.default_rng(0)
    gen, data = random.uniform(0, 3, 6000), random.uniform(0, 2, 2000)
    found = ibu(data, gen, gen, np.arange(4.0))
    assert found.compare(found.values + np.array([0, 0, 500])).p_value < 1e-6 < found.compare(found.values).p_value


def test_a_shape_takes_the_counts_of_unequal_bins_and_a_small_parameter_keeps_its_error():
    import hist

    random, edges = np.random.default_rng(0), np.array([0, 0.2, 0.5, 1, 2, 5])
    gen, data, theory = random.exponential(1, (3, 20_000))
    shape = ibu(data, gen, gen, edges, scale="shape")
    assert shape.compare(hist.Hist(hist.axis.Variable(edges)).fill(theory)).p_value > 1e-3

    counts = ibu(data, gen, gen, edges)
    errors = [
        counts.fit(lambda a, unit=unit: np.asarray(a / unit) ** 3 * counts.values, unit).errors / unit
        for unit in (1.0, 1e-6)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.01)
