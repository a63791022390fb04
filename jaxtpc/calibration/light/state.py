"""What the fit of the light has found so far, and the detector and the light map that follow from it."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.calibration.light.equations import TUBE_KINDS, Information
from jaxtpc.calibration.light.model import SATURATION_FORM, LightMap
from jaxtpc.calibration.light.noise import Afterpulses
from jaxtpc.calibration.light.shadows import Shadows
from jaxtpc.calibration.light.terms import SHARED, SHARED_SIZE, Kind, shared_terms
from jaxtpc.calibration.priors import Prior
from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.tubes import MAX_THRESHOLD
from jaxtpc.parallel.programs import run

SATURATION, LOG_SHARPNESS = -2, -1  # their places among the parameters
FIRST_ERROR = 0.2
LINEAR = 1e-7  # the saturation of a tube that has none
LEAST_SIGMAS, LEAST_SATURATION, LEAST_SATURATION_AREA = 5.0, 0.02, 1000.0  # standard deviations; at the reach; pe
SHARPNESS, SHARPNESS_RANGE = 1.5, (0.7, 8.0)  # the prior's centre, and the limits
# The first, the least and the greatest width of each prior. The factors and the distance go first, or thresholds and
# the wall would stand in for them.
TUBE_PRIORS = {
    "factor": (0.3, 0.003, 3),
    "threshold": (0.05, 0.003, 0.5),
    "saturation": (0.02, 0.001, 1),
    "shift": (0.01, 0.0005, 0.15),
    "width": (0.01, 0.0005, 0.15),
    "tail": (0.02, 0.001, 1),
}
SHARED_PRIORS = {kind: (1.0 if kind == Kind.DISTANCE else 0.01, 0.002, 3) for kind in Kind}
SATURATION_PRIORS = (1.0, 1.0, 1.0), (0.5, 0.5, 0.5)


class State(NamedTuple):
    """`parameters` are those of `equations`, as changes from the `start`. The common saturation is (`reach` /
    `saturation_area`)^sharpness, and the logarithm of that sharpness. `log_gains` are the part of the factors that
    scales a tube's areas, and not its photons."""

    start: Detector
    reach: float
    under: np.ndarray  # each shared term's value right under each tube, where the tube's factor alone is to decide
    parameters: np.ndarray
    prior: Prior
    bottom: np.ndarray  # the logarithms of the bottom tubes' factors
    log_gains: np.ndarray
    top_fraction: float
    shadows: Shadows
    mean_light: np.ndarray
    afterpulses: Afterpulses | None = None
    is_linear: bool = False  # as far as the events can tell, against the start
    error: float = FIRST_ERROR  # the model error
    variances: np.ndarray = np.zeros(0)  # of the parameters
    information: Information | None = None
    position_variance: float = 0.0  # cm², through the parameters' uncertainty
    factor_variances: np.ndarray = np.zeros(0)
    steps: int = 0
    improvement: float = np.inf  # in log posterior, that the last step promised

    @staticmethod
    def of(start: Detector, log_factors: np.ndarray, reach: float) -> "State":
        top, (under, mean_light) = start.tubes.n_top, jax.device_get(run(_constants, start))
        prior = Prior.of(
            *((np.ones(top), *TUBE_PRIORS[kind]) for kind in TUBE_KINDS),
            *((SHARED_SIZE[SHARED[:, 0] == kind], *SHARED_PRIORS[kind]) for kind in Kind),
            *((np.ones(1), *widths) for widths in SATURATION_PRIORS),
        )
        parameters, shadows = np.pad(log_factors[:top], (0, len(prior.size) - top)), Shadows.none(start)
        bottom, top_fraction = log_factors[top:], float(start.top_fraction)
        return State(
            jax.device_get(start),
            reach,
            under,
            parameters,
            prior,
            bottom,
            log_factors,
            top_fraction,
            shadows,
            mean_light,
        )

    @property
    def of_tubes(self) -> np.ndarray:
        """The parameters of each of `TUBE_KINDS`."""
        return self.parameters[: len(TUBE_KINDS) * self.start.tubes.n_top].reshape(len(TUBE_KINDS), -1)

    @property
    def rough_parameters(self) -> np.ndarray:
        """The indices of the factors, of the shared terms and of the common saturation."""
        return np.r_[: self.start.tubes.n_top, self.of_tubes.size : len(self.parameters)]

    @property
    def log_factors(self) -> np.ndarray:
        """Of each tube's mean area, against the start's."""
        return np.concatenate([self.of_tubes[0], self.bottom])

    @property
    def sharpness(self) -> float:
        return float(self._start_saturation[1] * np.exp(self.parameters[LOG_SHARPNESS]))

    @property
    def _start_saturation(self) -> tuple[Any, float]:
        tubes = self.start.tubes
        if tubes.saturation_area is None:
            return np.zeros(len(tubes)), SHARPNESS
        return np.float64(self.reach / tubes.saturation_area) ** tubes.saturation_sharpness, float(
            tubes.saturation_sharpness
        )

    @property
    def saturation_error(self) -> float:
        """As a share of the light that is lost. That of the sharpness matters as much, away from the `reach`."""
        if not self.parameters[SATURATION]:
            return float(self.start.tubes.saturation_error)
        return float(
            np.sqrt(
                self.variances[SATURATION] / self.parameters[SATURATION] ** 2
                + self.variances[LOG_SHARPNESS]
                + SATURATION_FORM**2
            )
        )

    def without_doubtful_saturation(self) -> "State":
        """With the start's saturation for good, unless the fitted one is significant, and one that a tube can have.
        A wrong one would do harm, since it is extrapolated to brighter events."""
        change, least = (
            abs(self.parameters[SATURATION]),
            max(LEAST_SATURATION, LEAST_SIGMAS * self.variances[SATURATION] ** 0.5),
        )
        if change > least and np.median(self.detector().tubes.saturation_area) > LEAST_SATURATION_AREA:  # type: ignore[arg-type]
            return self
        return self.linear()

    def linear(self) -> "State":
        """With the start's saturation, for good."""
        groups = [TUBE_KINDS.index("saturation"), *self.prior.group[SATURATION:]]
        return self._replace(
            parameters=np.where(np.isin(self.prior.group, groups), 0, self.parameters),
            prior=self.prior.pinned(groups),
            is_linear=True,
        )

    def without_absent_flaws(self, detector: Detector) -> Detector:
        """With None for what neither the start nor the fit has."""
        tubes, found = (
            self.start.tubes,
            {"afterpulses": self.afterpulses, "saturation_area": self.parameters[SATURATION]},
        )
        absent = {name: None for name, fitted in found.items() if not fitted and getattr(tubes, name) is None}
        return replace(detector, tubes=replace(detector.tubes, **absent))  # type: ignore[arg-type]

    def within_bounds(self) -> "State":
        """No tube gains light by saturating."""
        (saturation, sharpness), parameters = self._start_saturation, self.parameters.copy()
        parameters[SATURATION] = 0 if self.is_linear else max(parameters[SATURATION], -saturation.min())
        parameters[LOG_SHARPNESS] = np.clip(parameters[LOG_SHARPNESS], *np.log(np.divide(SHARPNESS_RANGE, sharpness)))
        return self._replace(parameters=parameters)

    def detector(self) -> Detector:
        """The start, with the fitted tubes. Their optional fields are all present, so one program serves throughout."""
        tubes, below = self.start.tubes, (0, len(self.bottom))
        _, threshold, own_saturation, *_ = (np.pad(each, below) for each in self.of_tubes)
        saturation = self._start_saturation[0] + self.parameters[SATURATION] + own_saturation
        afterpulses: Any
        area: Any
        afterpulses, area = (
            np.zeros(len(tubes)) if tubes.afterpulses is None else tubes.afterpulses,
            tubes.afterpulse_area,
        )
        if self.afterpulses:
            afterpulses, _, area = self.afterpulses
        level = np.mean((self.log_factors - self.log_gains)[tubes.alive > 0])
        changes: dict[str, Any] = {
            "area_scale": tubes.recorded_per_pe * np.exp(self.log_gains) / (1 + afterpulses),
            "efficiency": tubes.efficiency * np.exp(self.log_factors - self.log_gains - level),
            "threshold": np.clip(tubes.threshold + threshold.round(4), 0, MAX_THRESHOLD),
            "afterpulses": afterpulses,
            "afterpulse_area": area,
            "saturation_area": self.reach * np.maximum(saturation, LINEAR) ** (-1 / self.sharpness),
            "saturation_sharpness": self.sharpness,
        }
        return replace(
            self.start,
            tubes=replace(tubes, **{name: np.asarray(values, np.float32) for name, values in changes.items()}),  # type: ignore[arg-type]
            top_fraction=np.float32(self.top_fraction),  # type: ignore[arg-type]
            photons_per_electron=np.float32(self.start.photons_per_electron * np.exp(level)),
        )

    def light_map(self) -> LightMap:
        shared, shadows = self.parameters[self.of_tubes.size : SATURATION], self.shadows
        numbers = shared, self.of_tubes[3:], shared @ self.under, shadows.height, self.mean_light
        shared, own, offset, height, mean_light = (np.asarray(each, np.float32) for each in numbers)
        return LightMap._make(
            [self.detector(), shared, own, offset, shadows.plane.grid(shadows.values), height, mean_light]
        )


def _constants(start: Detector) -> tuple[jax.Array, jax.Array]:
    under = shared_terms(start, *start.tubes.position[: start.tubes.n_top].T)
    return jnp.stack(under), start.mean_light_collection()
