"""The fits on the host, each on numbers that are made here."""

import numpy as np
import pytest

from jaxtpc import Detector
from jaxtpc.calibration.field import Radii, fitted_field
from jaxtpc.calibration.light.noise import Scatter, afterpulses_of
from jaxtpc.calibration.structure import Plane
from jaxtpc.detector.physics.tubes import afterpulse_cumulants
from tests.checks import assert_close

pytestmark = pytest.mark.unoptimised


def radii_of(shift, count=3000, reach=1.0):
    random = np.random.default_rng(0)
    rho, angle, depth = (
        reach * np.sqrt(random.random(count)),
        random.uniform(-np.pi, np.pi, count),
        random.random(count),
    )
    fitted = abs(rho + shift(rho, angle, depth) + 0.003 * random.normal(size=count))
    return Radii(fitted, np.full(count, 0.003), angle, depth), rho


@pytest.mark.parametrize(
    ("shift", "harmonics"),
    [
        (lambda rho, angle, depth: -0.15 * depth**2 * rho - 0.05 * depth**0.5 * rho**6, []),
        (lambda rho, angle, depth: -0.06 * depth * rho**2 * (1 + 0.5 * np.cos(2 * angle)), [2]),
    ],
)
def test_the_distortion_is_found_within_its_error(shift, harmonics):
    radii, rho = radii_of(shift)
    field = fitted_field(Detector.load("xenonnt"), radii)
    terms = field.terms(rho, radii.angle, radii.depth)
    error, sd = (
        terms @ field.coefficients - shift(rho, radii.angle, radii.depth),
        np.sum(terms @ field.covariance * terms, axis=1) ** 0.5,
    )
    assert field.harmonics == harmonics and abs(field.shortfall) < 0.01 and field.nonuniformity < 3
    assert np.mean(abs(error) < 2.5 * sd) > 0.85 and sd.mean() < 0.005


def test_a_wire_is_told_from_noise():
    random, plane = np.random.default_rng(0), Plane(10.0, 64)
    x, y, noise = *random.uniform(-8, 8, (2, 20_000)), random.normal(size=20_000)
    cells, wire = plane.cells(x, y), -0.8 * np.exp(-((x - 0.3 * y - 2) ** 2) / 0.3)
    assert np.count_nonzero(plane.excess_power(cells, noise)) < 10
    found = plane.filtered(cells, noise + wire, plane.excess_power(cells, noise + wire) != 0).ravel()[cells]
    assert np.corrcoef(found, wire)[0, 1] > 0.8


def test_afterpulses_have_the_cumulants_of_their_draws_and_are_recovered_from_them(xenon1t):
    random, moments = np.random.default_rng(0), np.asarray(xenon1t.tubes.photon_moments(), float)
    photons = random.poisson(3, 2_000_000)
    pe = photons + random.binomial(photons, 0.15)
    area = np.maximum(pe + 0.35 * np.sqrt(pe) * random.normal(size=len(pe)), 0)
    area = (area + 4 * random.poisson(area * 0.1 / 4)) / 1.1
    second, third, fourth = (np.mean((area - area.mean()) ** order) for order in (2, 3, 4))
    ratios = np.array([second, third, fourth - 3 * second**2]) / area.mean()
    assert_close(afterpulse_cumulants(moments, 0.1, 4.0), ratios, rtol=0.03)

    ratios = np.array(afterpulse_cumulants(moments, 0.1, 4.0))
    variances = np.tile([[1e-4], [1e-2], [1.0]], 248)
    found = afterpulses_of(xenon1t, Scatter(np.tile(ratios[:, None], 248), variances, np.eye(3)))
    assert found.share.mean() * found.area == pytest.approx(0.4, rel=0.3) and found.area == pytest.approx(4, rel=0.15)
    none = np.tile(np.array(afterpulse_cumulants(moments, 0.0, 4.0))[:, None], 248)
    assert afterpulses_of(xenon1t, Scatter(none, variances, np.eye(3))) is None
