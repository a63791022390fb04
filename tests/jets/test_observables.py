import numpy as np
import pytest

from jaxtpc import InputError, Particles, jet_observables
from tests.checks import assert_close

AXIS = np.array([[50.0, 0.3, 1.0, 5.0]])


@pytest.mark.parametrize("name", ["nature", "h250_a16", "h125_a0p5"])
@pytest.mark.parametrize("level", ["gen", "sim"])
def test_observables_equal_fastjets(zjets, name, level):
    stored = np.load(zjets / f"{name}.npz")
    values = np.column_stack([stored[f"{level}_particles"], stored[f"{level}_pid"]])
    particles = Particles(values, stored[f"{level}_counts"])
    table = jet_observables(particles, stored[f"{level}_jet"], stored[f"{level}_z"], massless=level == "sim")
    assert list(table) == list(stored["observable_names"])
    assert np.isclose(table, stored[f"{level}_observables"], rtol=3e-7, atol=1e-6).all(axis=1).mean() >= 0.999


def test_order_and_padding_do_not_matter():
    random = np.random.default_rng(0)
    padded = np.dstack([random.exponential(5, (50, 30)), *random.normal(0, 0.15, (2, 50, 30))])
    padded[random.random((50, 30)) < 0.5] = 0
    axes = np.tile(AXIS, (50, 1))
    first, second = (
        jet_observables(Particles.from_padded(p), axes, axes) for p in (padded, padded[:, random.permutation(30)])
    )
    assert_close(first, second, rtol=1e-9)


def test_jets_of_no_particle_one_particle_and_one_soft_companion():
    particles = Particles([[20, 0, 0, 2212], [95, 0, 0, -211], [5.5, 0, 0.3, 22]], counts=[0, 1, 2])
    table = jet_observables(particles, np.tile(AXIS, (3, 1)), np.tile(AXIS, (3, 1)))
    assert_close(table[["sd_mass", "zg", "n95"]], [[0, 0, 0], [0.93827, 0, 1], [0.13957, 0, 2]])


IDS = np.repeat(
    [22, 211, -211, 130, 321, -321, 2112, 2212, -2212, 11, -13], [400, 200, 200, 30, 30, 30, 20, 20, 20, 3, 2]
)
OMNIFOLD = {22: 0, 211: 1, -211: 2, 130: 3, 11: 4, -13: 7, 321: 8, -321: 9, 2212: 10, -2212: 11, 2112: 12}
REMAP_PIDS = {22: 0, 211: 1, -211: 2, 321: 3, -321: 4, 130: 5, 2112: 6, 2212: 8, -2212: 9, 11: 10, -13: 13}


@pytest.mark.parametrize(
    "stored", [IDS * (1 + 1e-7), *([codes[i] / 10 for i in IDS] for codes in (OMNIFOLD, REMAP_PIDS))]
)
def test_ids_may_be_floats_or_energyflows_codes(stored):
    momenta, axes = np.random.default_rng(0).uniform(0.1, 0.3, (len(IDS), 3)), np.ones((len(IDS), 4))
    clean, given = (Particles(np.column_stack([momenta, ids]), np.ones(len(IDS))) for ids in (IDS, stored))
    assert jet_observables(given, axes, axes).equals(jet_observables(clean, axes, axes))
    np.testing.assert_allclose(given.with_pdg_ids().values, clean.values, rtol=1e-6)


def test_bad_particles_are_refused():
    with pytest.raises(InputError, match="sum to the 2 particles"):
        Particles(np.ones((2, 3)), [1, 2])
    with pytest.raises(InputError, match="PDG id 3122"):
        jet_observables(Particles([[1, 0, 0, 3122]], [1]), AXIS, AXIS)
