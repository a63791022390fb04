"""The drift field's distortion, and the light map's stretch at the wall, from a source that fills the liquid evenly.

The pattern fit puts an interaction at the share ρ of the radius, the angle φ and the share u of the depth at

    f = (where the start's distortion puts it) + R Σ c ρⁿ uᵏ e^(imφ) + R Σ c' ρ exp(-(1 - ρ) R / ℓ) e^(imφ).

The first series vanishes at the surface, and is the field's. The second is confined to within a few tubes of the wall,
where no tube lies beyond to hold the light map in place. The coefficients maximise the likelihood of the fitted radii,
for an even density in ρ² that each event's resolution blurs.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import chi2

from jaxtpc.calibration.positions import s2_radii
from jaxtpc.calibration.priors import PINNED, Prior, covariance_of
from jaxtpc.detector.api import Detector
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D

NODES = 1 - np.linspace(1, 0, 25) ** 1.5  # of ρ; the density is constant between them
RADIAL_POWERS, DEPTH_POWERS, HARMONICS = (1, 3, 5, 9, 17), (0.5, 1, 2, 3), (1, 2, 3, 4, 6, 12, 24)
STRETCH_LENGTHS = 0.3, 0.7, 1.5  # in distances between tubes
ROUND_PRIOR, ANGLE_PRIOR = (0.02, 0.0007, 0.5), (0.003, 1e-5, 0.1)  # as shares of the radius
LEAST_DEPTH_SPREAD = 0.1  # the standard deviation of u that can show the field
MISPLACED = 2e-3  # the share of events whose position is wrong altogether
BLURS = 0.5 ** np.arange(2, 5)  # in distances between tubes: the wall is found from afar, and then sharpened
BLURS_TRIED, FACTORS_TRIED = np.geomspace(0.004, 0.15, 7), (1.0, 1.25, 1.6)
OUTER_QUANTILE, NEIGHBOURS = 0.8, 15
SLICES, SLICE_EVENTS = 16, 200
STEPS, SIGNIFICANT = 4, 1e-4

TERMS = pd.DataFrame(
    [(0, 0, power, depth, 0) for depth in DEPTH_POWERS for power in RADIAL_POWERS]
    + [(m, turn, m + more, depth, 0) for m in HARMONICS for turn in (0, 1) for more in (0, 8) for depth in (1, 2)]
    + [(0, 0, 1, 0, length) for length in STRETCH_LENGTHS]
    + [(m, turn, 1, 0, length) for m in HARMONICS[:-1] for turn in (0, 1) for length in STRETCH_LENGTHS[1:]],
    columns=["harmonic", "quarter_turn", "power", "depth_power", "length"],
)
IS_STRETCH = (TERMS.length > 0).to_numpy()
# Terms share a prior if they have the same harmonic; or, if they are round, the same power of the depth.
GROUP = pd.factorize(
    pd.Series(zip(IS_STRETCH, TERMS.harmonic, TERMS.depth_power * (TERMS.harmonic == 0), strict=True))
)[0]


class Radii(NamedTuple):
    """Each event's fitted radius with its standard deviation, as shares of the detector's; its angle; and its u."""

    fitted: np.ndarray
    sd: np.ndarray
    angle: np.ndarray
    depth: np.ndarray

    @staticmethod
    def of(detector: Detector, fits: Gaussian2D, information: np.ndarray, depth: np.ndarray) -> "Radii":
        """Only at the wall does the resolution matter, and the likelihood needs one that does not depend on the fitted
        radius. So each event gets that of the outer events at its angle, scaled to its own `information`."""
        r, angle = np.hypot(fits.x, fits.y, dtype=float) + 1e-9, np.arctan2(fits.y, fits.x, dtype=float)
        unit = pd.Series(np.sqrt(fits.variance_along(fits.x / r, fits.y / r) * information), angle)
        outer = unit[r > np.quantile(r, OUTER_QUANTILE)].sort_index().rolling(NEIGHBOURS, 1, center=True).median()
        sd = np.interp(angle, outer.index, outer, period=2 * np.pi) / np.sqrt(information)
        return Radii(
            r / float(detector.radius), sd / float(detector.radius), angle, depth / float(detector.drift_length)
        )


class Field(NamedTuple):
    """The `coefficients` of `TERMS`, and their `covariance`. Lengths are shares of the radius.

    `blur` is the scatter at the wall that the events' resolution, times the `factor`, does not explain. `nonuniformity` is in standard
    deviations, and `shows_depth` says whether the depths vary enough to fit the distortion.
    """

    pitch: float
    coefficients: np.ndarray
    covariance: np.ndarray
    shows_depth: bool
    blur: float = 0.0
    factor: float = 1.0
    nonuniformity: float = 0.0

    def terms(self, rho: np.ndarray, angle: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Along a last axis, for arguments that broadcast."""
        return _by_radius(np.asarray(rho), self.pitch) * _by_event(np.asarray(angle), np.asarray(depth))

    def shift(self, rho: np.ndarray, angle: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """f, less the start's."""
        return np.einsum("...k,...k", _by_radius(rho, self.pitch) * self.coefficients, _by_event(angle, depth))

    def is_significant(self, terms: np.ndarray) -> bool:
        """Whether these terms together differ from 0."""
        some = self.coefficients[terms]
        return chi2.sf(some @ np.linalg.solve(self.covariance[np.ix_(terms, terms)], some), len(some)) < SIGNIFICANT

    @property
    def harmonics(self) -> list[int]:
        """Those of the distortion that the events show."""
        return sorted(set(TERMS.harmonic[~IS_STRETCH & (self.coefficients != 0)]) - {0})

    @property
    def shortfall(self) -> float:
        """How much smaller than the disc the source appears at the surface. It is read a little inside the wall, where
        the light map is better held."""
        terms = self.terms(np.array(0.9), np.array(0.0), np.array(0.0))
        return -float((terms * self.coefficients)[TERMS.harmonic == 0].sum()) / 0.9


def fitted_field(start: Detector, radii: Radii) -> Field:
    """The round terms come first. Those of each harmonic stay only if they are significant."""
    radius, length = float(start.radius), float(start.drift_length)
    unshifted = s2_radii(start, radius * NODES[None], radii.angle[:, None], length * radii.depth[:, None]) / radius
    field = Field(
        float(start.pitch) / radius, np.zeros(len(TERMS)), np.eye(len(TERMS)), radii.depth.std() > LEAST_DEPTH_SPREAD
    )
    problem = _Problem(radii, unshifted, _by_event(radii.angle, radii.depth), _by_radius(NODES, field.pitch))
    is_round = (TERMS.harmonic == 0).to_numpy()
    allowed, groups = IS_STRETCH | field.shows_depth, [GROUP == each for each in range(GROUP.max() + 1)]
    prior = Prior.of(
        *((np.ones(group.sum()), *(ROUND_PRIOR if is_round[group][0] else ANGLE_PRIOR)) for group in groups)
    )
    field, random = problem.from_quantiles(field, prior, allowed & is_round), np.random.default_rng(0)
    for blur in field.pitch * BLURS:
        field, prior = problem.blurred(random, blur).improved(field, prior, allowed)
    field, prior = problem.improved(problem.with_blur(field), prior, allowed)
    shown = np.any([group for group in groups if is_round[group][0] or field.is_significant(group)], axis=0)
    field = field._replace(coefficients=field.coefficients * shown)
    for _ in range(2):
        field, prior = problem.improved(problem.with_blur(field), prior, allowed & shown)
    return field._replace(nonuniformity=_nonuniformity(radii, problem.nodes(field.coefficients)))


class _Problem(NamedTuple):
    radii: Radii
    unshifted: np.ndarray  # (events, nodes)
    by_event: np.ndarray  # (events, terms)
    by_radius: np.ndarray  # (nodes, terms)

    def nodes(self, coefficients: np.ndarray) -> np.ndarray:
        """f at each node, for each event's angle and depth."""
        return self.unshifted + self.by_event @ (self.by_radius * coefficients).T

    def from_quantiles(self, field: Field, prior: Prior, free: np.ndarray) -> Field:
        """A start that no false peak can mislead: in each slice of the depth, f is the ρ² quantile of the radii."""
        rows, shifts = [], []
        for some in np.array_split(
            np.argsort(self.radii.depth), np.clip(len(self.unshifted) // SLICE_EVENTS, 1, SLICES)
        ):
            shifts.append(
                np.quantile(self.radii.fitted[some], NODES[1:-1] ** 2) - self.unshifted[some, 1:-1].mean(axis=0)
            )
            rows.append(self.by_radius[1:-1] * self.by_event[some].mean(axis=0) * free)
        design, weight = np.concatenate(rows), len(self.unshifted) / len(rows)
        covariance = covariance_of(weight * design.T @ design, prior.precision)
        return field._replace(coefficients=covariance @ design.T @ np.concatenate(shifts) * weight)

    def blurred(self, random: np.random.Generator, blur: float) -> "_Problem":
        """As if the resolution were this much worse, which makes the likelihood smooth."""
        fitted = abs(self.radii.fitted + blur * random.normal(size=(len(self.unshifted), 2)) @ [1, 1j])
        return self._replace(radii=self.radii._replace(fitted=fitted, sd=np.hypot(self.radii.sd, blur)))

    def with_blur(self, field: Field) -> Field:
        """The least blur that the events allow, within a standard error. The errors of dim events are not quite normal,
        so a factor on their resolution is fitted with it."""
        nodes = self.nodes(field.coefficients)
        near = self.radii.fitted > nodes[:, -1] - 4 * np.hypot(self.radii.sd, field.pitch * BLURS_TRIED[-1])
        own = _Problem(
            Radii(*(each[near] for each in self.radii)), self.unshifted[near], self.by_event[near], self.by_radius
        )
        found = np.array(
            [
                [
                    own.log_likelihood(nodes[near], field._replace(blur=field.pitch * blur, factor=factor))[0]
                    for factor in FACTORS_TRIED
                ]
                for blur in BLURS_TRIED
            ]
        )
        best = np.argmax(found.max(axis=1) > found.max() - 0.5)
        return field._replace(blur=field.pitch * BLURS_TRIED[best], factor=FACTORS_TRIED[found[best].argmax()])

    def log_likelihood(self, nodes: np.ndarray, field: Field) -> tuple[float, np.ndarray]:
        """With each event's gradient in its `nodes`."""
        sd = np.hypot(field.factor * self.radii.sd, field.blur)[:, None]
        pull = (self.radii.fitted[:, None] - nodes + sd**2 / (2 * np.maximum(nodes, sd))) / sd  # the wall is curved
        pull[:, 0] = np.inf
        spacing = np.maximum(np.diff(nodes**2), 1e-5)
        density = np.diff(NODES**2) / spacing
        parts = np.maximum(-np.diff(ndtr(pull)), 0) * density
        likelihood = parts.sum(axis=1) + MISPLACED
        jumps = np.diff(np.stack([density, parts / spacing]), prepend=0, append=0)
        gradient = 2 * nodes * jumps[1] - jumps[0] * np.exp(-(pull**2) / 2) / (np.sqrt(2 * np.pi) * sd)
        return np.log(likelihood).sum(), gradient / likelihood[:, None]

    def improved(self, field: Field, prior: Prior, free: np.ndarray) -> tuple[Field, Prior]:
        """Newton steps, with the scores' outer product for the information (Berndt, Hall, Hall and Hausman, 1974)."""
        coefficients, now = field.coefficients, self.log_likelihood(self.nodes(field.coefficients), field)
        for _ in range(STEPS):
            scores, precision = now[1] @ self.by_radius * (self.by_event * free), prior.precision
            covariance = covariance_of(scores.T @ scores, precision)
            change = covariance @ (scores.sum(axis=0) - precision * coefficients)
            for size in 0.4 ** np.arange(5):
                tried = coefficients + size * change
                then = self.log_likelihood(self.nodes(tried), field)
                if then[0] - precision @ tried**2 / 2 > now[0] - precision @ coefficients**2 / 2 - 0.01:
                    coefficients, now = tried, then
                    break
            prior = prior.updated(coefficients, np.diag(covariance))
        covariance = covariance * np.outer(free, free) + np.diag(~free) * PINNED**2
        return field._replace(coefficients=coefficients * free, covariance=covariance), prior


def _by_radius(rho: np.ndarray, pitch: float) -> np.ndarray:
    rho, length = rho[..., None], TERMS.length.to_numpy() * pitch
    return rho ** TERMS.power.to_numpy() * np.exp(np.divide(1, length, where=IS_STRETCH, out=0 * length) * (rho - 1))


def _by_event(angle: np.ndarray, depth: np.ndarray) -> np.ndarray:
    phase = TERMS.harmonic.to_numpy() * angle[..., None] - np.pi / 2 * TERMS.quarter_turn.to_numpy()
    return np.cos(phase) * depth[..., None] ** TERMS.depth_power.to_numpy()


def _nonuniformity(radii: Radii, nodes: np.ndarray) -> float:
    """Pearson's χ² for equal counts in four rings of four sectors, with a 2% systematic error, in standard deviations
    from its mean."""
    bounds = nodes[:, [np.argmin(abs(NODES**2 - share)) for share in (0.25, 0.5, 0.75)]]
    shares = np.diff(NODES[[np.argmin(abs(NODES**2 - share)) for share in (0, 0.25, 0.5, 0.75, 1)]] ** 2)
    cell = 4 * (radii.fitted[:, None] > bounds).sum(axis=1) + (radii.angle // (np.pi / 2)).astype(int) % 4
    expected = len(cell) * shares.repeat(4) / 4
    return (
        np.sum((np.bincount(cell, minlength=16) - expected) ** 2 / (expected + (0.02 * expected) ** 2)) - 15
    ) / 30**0.5
