from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from jaxtpc import InputError
from jaxtpc.calibration.doke import fitted_gains
from jaxtpc.calibration.findings import about_energy
from jaxtpc.calibration.positions import s1_collection_at

G1, TOO_MANY = 0.12, 1.2  # the true g1, and the electrons that the detector finds for each true one
ENERGIES = {"kr": 41.5, "xe": 163.9}


def collection(x, depth):
    return (0.6 + 1.2 * (depth / 96.9) ** 2) * (1 + 0.1 * x / 47.9)  # its mean is 1


@pytest.fixture(scope="module")
def events():
    random, count = np.random.default_rng(0), 8000
    source, at = np.resize(list(ENERGIES), count), 47.9 * random.random(count) ** 0.5 * 1j ** (4 * random.random(count))
    quanta, depth = pd.Series(source).map(ENERGIES) / 0.0137, 96.9 * random.random(count)
    electrons = quanta * random.normal(np.where(source == "kr", 0.2, 0.5), 0.015)
    hits = random.binomial((quanta - electrons).round().astype(int), G1 / 1.15 * collection(at.real, depth))
    area = random.gamma((hits + random.binomial(hits, 0.15)) / 0.35**2, 0.35**2)
    columns = {"source": source, "x": at.real, "y": at.imag, "depth": depth, "s1_area": area}
    return pd.DataFrame(columns | {"electrons": TOO_MANY * electrons})


def test_two_lines_give_the_map_and_both_gains(xenon1t, events):
    detector, fit = fitted_gains(xenon1t, events, ENERGIES, False)
    assert abs(fit.g1 - G1) < 3 * fit.g1_sd < 0.01 * G1 and not list(about_energy(fit, ENERGIES, True))
    assert detector.photons_per_electron / 23 == pytest.approx(TOO_MANY, rel=3 * fit.g2_sd / fit.g2)
    found = s1_collection_at(detector, events.x, events.y, events.depth)
    assert np.std(found / collection(events.x, events.depth)) < detector.g1_error < 0.012


def test_one_line_says_what_it_leaves_open_and_its_errors_cover(xenon1t, events):
    detector, fit = fitted_gains(xenon1t, events[events.source == "kr"], ENERGIES, False)
    left_out, both = about_energy(fit, ENERGIES, True)
    assert "energy of xe" in left_out and "one line alone" in both
    assert 0.5 < abs(fit.g1 - G1) / fit.g1_sd < 2 and detector.yield_error > TOO_MANY - 1
    assert detector.g1_g2_covariance < -0.95 * detector.g1_error * detector.yield_error


def test_one_line_and_its_electrons_give_g1(xenon1t, events):
    known = events[events.source == "kr"].assign(electrons=lambda table: table.electrons / TOO_MANY)
    _, fit = fitted_gains(xenon1t, known, {"kr": 41.5}, True)
    assert abs(fit.g1 - G1) < 3 * fit.g1_sd < 0.01 * G1


def test_noise_that_the_model_lacks_widens_the_error(xenon1t, events):
    noisy = events.assign(s1_area=events.s1_area * np.random.default_rng(1).normal(1, 0.04, len(events)))
    assert fitted_gains(xenon1t, noisy, ENERGIES, False)[0].g1_error == pytest.approx(0.04, rel=0.15)


@pytest.mark.parametrize("energies", [(163.9, 41.5), (0.0415, 0.1639), (41_500, 163_900)])
def test_energies_in_a_wrong_order_or_unit_are_refused(xenon1t, events, energies):
    with pytest.raises(InputError, match="in keV and in the same order"):
        fitted_gains(xenon1t, events, dict(zip(ENERGIES, energies, strict=True)), False)


def test_another_w_scales_both_gains(xenon1t, events):
    usual, other = (
        fitted_gains(replace(xenon1t, w_value=np.float32(w)), events, ENERGIES, False)[1] for w in (13.7, 11.5)
    )
    np.testing.assert_allclose([other.g1 / usual.g1, other.g2 / usual.g2], 11.5 / 13.7, rtol=1e-3)
