"""The S2 position that best fits a top pattern, and the likelihood's shape around it.

Given their total N, the areas a_i are multinomial in the shares p_i(x, y) of the live tubes, with a variance
that the charge spread widens by the tubes' dispersion φ. So the log-likelihood is Σ a_i log p_i / φ.
A model error ε adds (ε a_i)² to the variance φ a_i, so a bright tube counts for less: see `HitPattern`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.optics import PerTopTube, Scalar, radius_of, sunflower
from jaxtpc.parallel.events import BATCH_AXIS
from jaxtpc.reconstruction.pattern.gaussian import Gaussian2D

FEW_TUBES, VERY_FEW_TUBES = 32, 6
REGIONS, NODES_EACH, STARTS = 32, 8, 8
SECOND_MODE_WITHIN = 5.0  # of the highest log-likelihood
MAX_STEPS = 20
MOST_LIGHT = 2**21  # places times tubes, at a time
STEP_TOLERANCE, ROUGH_TOLERANCE = 0.5, 3.0  # the second is for a search that further steps follow


class HitPattern(NamedTuple):
    """The top areas, and each tube's relative response (0 if left out), both times the `tube_weight`.

    That quasi-likelihood weight, φ / (φ + φ' + ε² area), makes the variance φ times the mean again in the presence of
    a model error ε and of the afterpulses' dispersion φ', so that the likelihood keeps its multinomial form.
    """

    area: PerTopTube
    weight: PerTopTube
    tube_weight: PerTopTube

    @staticmethod
    def of(detector: Detector, area: PerTopTube, response: PerTopTube) -> "HitPattern":
        tubes = detector.tubes
        excess = tubes.afterpulse_dispersion[: len(area)] + tubes.model_error**2 * jnp.maximum(area, 0)
        tube_weight = 1 / (1 + excess * (1 / tubes.dispersion))
        return HitPattern(tube_weight * area, tube_weight * response, tube_weight)

    def with_response(self, light: PerTopTube, response: PerTopTube) -> "HitPattern":
        """With the score, at the position that gives this `light`, that a further `response` would lead to. The areas
        change and the weights do not, so a pattern that `is_plain` stays so."""
        without, within = (part / part.sum() for part in (self.weight * light, self.weight * light * response))
        return self._replace(area=self.area - self.area.sum() * (within - without))


class LocalFit(NamedTuple):
    """The model at one position: the shares, the gradients of their logs, and the normal that it implies."""

    share: PerTopTube
    slope_x: PerTopTube
    slope_y: PerTopTube
    normal: Gaussian2D

    def expected(self, pattern: HitPattern, x: Scalar, y: Scalar) -> PerTopTube:
        """Each tube's mean area at the normal's centre, to first order in the step there from (x, y)."""
        moved = self.slope_x * (self.normal.x - x) + self.slope_y * (self.normal.y - y)
        return pattern.area.sum() * self.share / pattern.tube_weight * jnp.maximum(1 + moved, 0.5)


def log_likelihood(detector: Detector, pattern: HitPattern, x: Array, y: Array, plain: Array | None = None) -> Array:
    """At many S2 positions. Under many tubes they are taken in blocks, since all their light would fill the memory."""

    def at(places: tuple[Array, Array]) -> Array:
        return multinomial_log_likelihood(detector, pattern, jax.vmap(detector.top_light)(*places), plain)

    if (blocks := -(-len(x) * detector.tubes.n_top // MOST_LIGHT)) == 1:
        return at((x, y))
    shape = blocks, -(-len(x) // blocks)
    return jax.lax.map(at, (jnp.resize(x, shape), jnp.resize(y, shape))).ravel()[: len(x)]


def multinomial_log_likelihood(
    detector: Detector, pattern: HitPattern, light: Float[Array, "places top"], plain: Array | None = None
) -> Float[Array, " places"]:
    """Σ a_i log p_i / φ for each row of `light`, up to a constant. With the same rows for every event, `vmap` makes two
    matrix products of it, or one if the batch `is_plain`.
    """
    area, weight, _ = pattern
    alive = detector.tubes.alive[: len(area)]
    of_all = jnp.log((alive[None] * light).sum(axis=1))

    def own() -> Array:
        return jnp.where((weight == alive).all(), of_all, jnp.log(_product(weight, light)))

    log_live = own() if plain is None else jax.lax.cond(plain, lambda: of_all, own)
    return (_product(area, jnp.log(light)) - area.sum() * log_live) * (1 / detector.tubes.dispersion)


def _product(vector: PerTopTube, rows: Float[Array, "places top"]) -> Float[Array, " places"]:
    """Kept apart from the steps around it: fused with them, it takes several times as long."""
    apart = jax.lax.optimization_barrier
    return apart(jnp.matmul(apart(vector), rows.T, precision="highest"))


def local_fit(detector: Detector, pattern: HitPattern, x: Scalar, y: Scalar) -> LocalFit:
    """`fisher_scoring_step` from (x, y), on the detector's own light map."""
    return fisher_scoring_step(detector, pattern, x, y, *light_and_slopes(detector, x, y, pattern.weight > 0))


def light_and_slopes(detector: Detector, x: Scalar, y: Scalar, live: Array) -> tuple[PerTopTube, ...]:
    """`top_light`, and the derivatives of its logarithm in x and y, which are 0 where a tube is not `live`."""
    light, change = jax.linearize(detector.top_light, x, y)
    one, zero = jnp.ones_like(x), jnp.zeros_like(x)
    # The `where` also keeps XLA from fusing the look-up into the sums that follow, which doubles its cost.
    return light, *(jnp.where(live, change(*direction) / light, 0) for direction in ((one, zero), (zero, one)))


def fisher_scoring_step(
    detector: Detector, pattern: HitPattern, x: Scalar, y: Scalar, light: PerTopTube, *slopes: PerTopTube
) -> LocalFit:
    """Fisher scoring: θ + I⁻¹ s, for the multinomial likelihood's score s and Fisher information I at θ = (x, y).

    `light` is what each tube expects there, on any scale, and `slopes` are the derivatives of its logarithm.
    """
    area, weight, _ = pattern
    share = weight * light / (weight * light).sum()
    slope_x, slope_y = (slope - (share * slope).sum() for slope in slopes)
    count = area.sum() / detector.tubes.dispersion
    xx, yy = (count * (share * slope**2).sum() for slope in (slope_x, slope_y))
    normal = Gaussian2D.of_information(detector, x, y, xx, count * (share * slope_x * slope_y).sum(), yy)
    step_x, step_y = normal.times(*((area * slope).sum() / detector.tubes.dispersion for slope in (slope_x, slope_y)))
    return LocalFit(share, slope_x, slope_y, normal._replace(x=x + step_x, y=y + step_y))


def best_position(detector: Detector, area: PerTopTube, live: PerTopTube) -> tuple[Scalar, Scalar]:
    """The maximum-likelihood S2 position on the disc."""
    return search(detector, HitPattern.of(detector, area, live), STEP_TOLERANCE)[:2]


def search(
    detector: Detector, pattern: HitPattern, step_tolerance: float, plain: Array | None = None
) -> tuple[Scalar, Scalar, Array]:
    """The maximum-likelihood S2 position, and whether a second mode is nearly as likely.

    The fit ends with its first step shorter than `step_tolerance` standard deviations, which leaves an error of
    about a sixth of that step.

    Under many tubes the best node of a coarse scan lies on the right peak. A few tubes can see much the same pattern
    from distant places, so there the fit is started in several regions.
    """
    if detector.tubes.n_top > FEW_TUBES:
        peak = _fisher_scoring(detector, pattern, *_start(detector, pattern, plain), step_tolerance)
        return peak.x, peak.y, jnp.array(False)
    peaks = jax.vmap(lambda x, y: _fisher_scoring(detector, pattern, x, y, STEP_TOLERANCE))(*_starts(detector, pattern))
    # Relative to the pattern itself, since float32 cannot resolve differences in a bright event's raw sum.
    area, weight, _ = pattern
    light = weight[None] * jax.vmap(detector.top_light)(peaks.x, peaks.y)
    ratio = area.sum() * light / (light.sum(axis=1, keepdims=True) * area[None])
    log_ratio = jnp.where(area[None] > 0, area[None] * jnp.log(ratio), 0).sum(axis=1) / detector.tubes.dispersion
    peak = jax.tree.map(lambda field: field[first_maximum(log_ratio)], peaks)
    second_mode = (peak.chi2(peaks.x, peaks.y) > 4 * SECOND_MODE_WITHIN) & (
        log_ratio > log_ratio.max() - SECOND_MODE_WITHIN
    )
    return peak.x, peak.y, second_mode.any()


def is_plain(detector: Detector, pattern: HitPattern) -> Array:
    """Whether every event of a batch of `map_events` weighs the detector's live tubes alike."""
    return jax.lax.pmax(abs(pattern.weight - detector.tubes.alive[: detector.tubes.n_top]).max(), BATCH_AXIS) == 0


def coarse_nodes(detector: Detector) -> tuple[Array, Array]:
    """Evenly spread S2 positions, one for each tube."""
    x, y = sunflower(max(detector.tubes.n_top + 1, 2 * FEW_TUBES))
    return detector.radius * x, detector.radius * y


def step_towards(
    detector: Detector, normal: Gaussian2D, x: Scalar, y: Scalar, share: Array | float = 1.0
) -> Gaussian2D:
    """The normal, at up to this `share` of the way from (x, y) to its centre, and at most half a tube's pitch."""
    step_x, step_y = normal.x - x, normal.y - y
    max_step = detector.radius / max(detector.tubes.n_top, FEW_TUBES) ** 0.5
    scale = jnp.minimum(max_step / radius_of(step_x, step_y), share)
    return normal._replace(x=x + scale * step_x, y=y + scale * step_y)


def _start(detector: Detector, pattern: HitPattern, plain: Array | None) -> tuple[Scalar, Scalar]:
    """The best of the coarse nodes. Where their light fits in memory, a first step from there needs no more of it."""
    x, y = coarse_nodes(detector)
    if len(x) * detector.tubes.n_top > MOST_LIGHT:
        best = first_maximum(log_likelihood(detector, pattern, x, y, plain))
        return x[best], y[best]
    alive = detector.tubes.alive[: detector.tubes.n_top] > 0
    tables = jax.vmap(light_and_slopes, (None, 0, 0, None))(detector, x, y, alive)
    best = first_maximum(multinomial_log_likelihood(detector, pattern, tables[0], plain))
    x, y, *rows = (field.at[best].get(mode="clip", wrap_negative_indices=False) for field in (x, y, *tables))
    normal = fisher_scoring_step(detector, pattern, x, y, *rows).normal
    return step_towards(detector, normal.within(detector.radius, (x, y)), x, y)[:2]


def _starts(detector: Detector, pattern: HitPattern) -> tuple[Array, Array]:
    """The best node in each of the regions whose best is highest; under very few tubes, in all."""
    centres, offsets = (np.dot([1, 1j], sunflower(count)) for count in (REGIONS, NODES_EACH))
    nodes = (centres[:, None] + offsets[None] * 1.2 / REGIONS**0.5).ravel()
    nodes /= np.maximum(abs(nodes), 1)
    x, y = (detector.radius * axis.astype(np.float32) for axis in (nodes.real, nodes.imag))
    scan = log_likelihood(detector, pattern, x, y).reshape(REGIONS, NODES_EACH)
    _, regions = jax.lax.top_k(scan.max(axis=1), STARTS if detector.tubes.n_top > VERY_FEW_TUBES else REGIONS)
    best = NODES_EACH * regions + jax.vmap(first_maximum)(scan[regions])
    return x[best], y[best]


def _fisher_scoring(detector: Detector, pattern: HitPattern, x: Scalar, y: Scalar, step_tolerance: float) -> Gaussian2D:
    """Fisher scoring, from (x, y) to the nearest peak within the wall."""

    def improve(state: tuple[Gaussian2D, Array, Array]) -> tuple[Gaussian2D, Array, Array]:
        (x, y, *_), steps, _ = state
        normal = local_fit(detector, pattern, x, y).normal.within(detector.radius, (x, y))
        # Steps shrink after the first few, which ends any oscillation across a kink in a tabulated map.
        return step_towards(detector, normal, x, y, jnp.where(steps < 5, 1, 0.5)), steps + 1, normal.chi2(x, y)

    start = Gaussian2D(x, y, *[jnp.zeros_like(x)] * 3), jnp.int32(0), jnp.full_like(x, jnp.inf)
    return jax.lax.while_loop(lambda state: (state[1] < MAX_STEPS) & (state[2] > step_tolerance**2), improve, start)[0]


def first_maximum(values: Array) -> Array:
    """Several times faster on a CPU than `jnp.argmax`."""
    values = jax.lax.optimization_barrier(values)  # or XLA may compute them twice, with different rounding
    return ((values == values.max()).astype(np.float32) * np.arange(len(values), dtype=np.float32)).max().astype(int)
