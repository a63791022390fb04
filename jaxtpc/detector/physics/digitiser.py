"""From the charge in each tube to sampled traces, from those to hits, and from hits to a peak."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.detector.physics.tubes import PerTube, Tubes

type Traces = Float[Array, "rows samples"]
"""In counts. A few spare rows may follow those of the tubes."""

DT = 10.0  # ns
PULSE_SAMPLES, PHASES = 32, 10
TAIL_LENGTH = 300.0  # ns
PEAK = 0.41  # the height that `Tubes.threshold` takes for a pe, as a share of its area before the tail
KEPT = 50  # samples stored on either side of one over its tube's threshold
BEFORE_HIT, AFTER_HIT = 3, 20
HIT_SIGMAS = 6.0
NOISE_SAMPLES = 8192
BASELINE_SAMPLES = 47
SPLIT_LOG_AREA = np.array([0, 1.478, 2, 2.6, 3.3, 4.3], np.float32)  # log10 of a peak's pe
SPLIT_GOODNESS = np.array([1, 0.95, 0.85, 0.62, 0.5, 0.44], np.float32)  # above which pax splits such a peak


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Digitiser:
    """A window of `samples`. `noise`, `hit_threshold` and `adc_range` are in counts, of which a pe is
    `adc_per_pe` high at a gain of 10⁶. A pulse is `pulse_width` (ns) wide, with a share `pulse_tail` in its tail.
    A peak ends at a gap of `peak_gap` (ns) between hits; if that is infinite, it is never split."""

    adc_per_pe: Scalar
    adc_range: Scalar
    noise: Scalar
    hit_threshold: Scalar
    pulse_width: Scalar
    pulse_tail: Scalar
    peak_gap: Scalar
    samples: int = field(metadata={"static": True})

    def pulses(self) -> Float[Array, "phases samples"]:
        """The share of a pe's area in each sample, for a pulse that starts in each tenth of the first."""
        edges = np.arange(PULSE_SAMPLES + 1)[None] - (np.arange(PHASES)[:, None] + 0.5) / PHASES
        time = DT * np.maximum(edges, 0).astype(np.float32)
        x = 2.45 * time / self.pulse_width  # x exp(-x) is 2.45 wide at half its height
        left = (1 - self.pulse_tail) * (1 + x) * jnp.exp(-x)
        left += self.pulse_tail * np.maximum(1 - time / TAIL_LENGTH, 0) ** 2
        return -jnp.diff(left) / (1 - left[:, -1:])

    def counts_per_pe(self, tubes: Tubes) -> PerTube:
        """A pe's area, in counts times samples."""
        return self.adc_per_pe * tubes.gain / (PEAK * (1 - self.pulse_tail))

    def baselines(self, uniform: PerTube) -> Traces:
        """Noise in whole counts, from a uniform draw for each tube. As in pax, each trace is a stretch of one long
        record, which is far quicker."""
        unit = np.random.default_rng(0).standard_normal(NOISE_SAMPLES + self.samples, np.float32)
        record = jnp.round(self.noise * (unit - unit.mean()))
        starts = (_in_words(uniform).ravel() * NOISE_SAMPLES).astype(int)
        return jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(record, start, self.samples))(starts)

    def hits(self, normal: PerTube, tubes: Tubes, traces: Traces) -> Traces:
        """The digitised samples around one that is stored and stands out from the noise; zero elsewhere.
        Each trace is off by the error of a baseline that is the mean of `BASELINE_SAMPLES`, from a `normal` draw."""
        storing = tubes.threshold * self.adc_per_pe * tubes.gain
        hitting = jnp.maximum(jnp.minimum(storing, self.hit_threshold), HIT_SIGMAS * self.noise)
        grouped = traces.reshape(*_in_words(storing).shape[:2], -1)
        bits = np.uint32(1) << np.arange(len(grouped), dtype=np.uint32)[:, None, None]

        def above(threshold: PerTube) -> Array:  # a bit for each tube, so that the masks are cheap to widen
            least = jnp.floor(_in_words(threshold) + 1e-3) + 1
            return jnp.where(grouped >= least, bits, np.uint32(0)).sum(axis=0, dtype=np.uint32)

        # pax adds a count to the threshold for storing, and then asks for more than that.
        stored, high = above(storing + 1), above(hitting)
        stored = _widened(stored, KEPT, KEPT)
        integrated = stored & _widened(stored & high, BEFORE_HIT, AFTER_HIT)
        baseline = self.noise / BASELINE_SAMPLES**0.5 * _in_words(normal)
        baseline = jax.lax.optimization_barrier(baseline)  # or XLA draws it again for every sample
        return jnp.where(integrated[None] & bits > 0, jnp.floor(grouped) - baseline, 0).reshape(traces.shape)

    def in_peak(self, sum_waveform: Float[Array, " samples"], earliest_end: Scalar) -> Bool[Array, " samples"]:
        """The samples that pax leaves in the S2's peak. It ends at the first long gap between hits, or before that at
        the best natural break, if that is good enough. It reaches at least to the sample `earliest_end`."""
        sample = np.arange(self.samples, dtype=np.float32)
        may_end = (sum_waveform == 0) & (sample > earliest_end)
        gap = DT * (sample - jax.lax.cummax(jnp.where(may_end, 0, sample)))
        end = jnp.where(gap > self.peak_gap, sample, self.samples).min()
        area = jnp.where(sample < end, jnp.maximum(sum_waveform, 0), 0)
        goodness = jnp.where(may_end, _goodness_of_split(area), 0)
        needed = jnp.interp(jnp.log10(jnp.maximum(area.sum(), 1)), SPLIT_LOG_AREA, SPLIT_GOODNESS)
        splits = (goodness.max() > needed) & jnp.isfinite(self.peak_gap)
        return jnp.where(splits, goodness.argmax().astype(end.dtype), end) > sample


def _goodness_of_split(area: Float[Array, " samples"]) -> Float[Array, " samples"]:
    """For a split before each sample: 1 - (left + right) / whole, of the summed absolute deviations in time."""
    sample = np.arange(len(area), dtype=np.float32)
    mass, moment = jnp.cumsum(jnp.pad(jnp.stack([area, area * sample]), [(0, 0), (1, 0)]), axis=1)

    def deviation(start: slice, stop: slice) -> Array:  # twice that of the samples before the mean
        mean = (moment[stop] - moment[start]) / jnp.maximum(mass[stop] - mass[start], 1e-6)
        middle = jnp.clip(jnp.ceil(mean).astype(int), 0, len(area))
        return 2 * jnp.maximum(mean * (mass[middle] - mass[start]) - (moment[middle] - moment[start]), 0)

    first, each, last = np.s_[:1], np.s_[:-1], np.s_[-1:]
    parts = deviation(first, each) + jnp.where(mass[last] - mass[each] > 1e-3, deviation(each, last), 0)
    return 1 - parts / jnp.maximum(deviation(first, last), 1e-6)


def _in_words(values: PerTube) -> Float[Array, "bits words 1"]:
    words = -(-len(values) // 32)
    return jnp.pad(values, (0, -len(values) % words)).reshape(-1, words, 1)


def _widened(mask: Array, before: int, after: int) -> Array:
    """Each set sample spread to `before` earlier ones and `after` later ones, by doubling, around the window.

    Unrolled, the steps would be fused into whatever reads the mask, and repeated there for every bit.
    """
    width = before + after + 1
    spans = np.minimum(2 ** np.arange(int(np.ceil(np.log2(width))) + 1), width)
    shifts = np.append(np.diff(spans), -before)

    def spread(mask: Array, shift: Array) -> tuple[Array, None]:
        return jnp.where(shift > 0, mask, 0) | jnp.roll(mask, shift, axis=1), None

    return jax.lax.scan(spread, mask, jnp.asarray(shifts))[0]
