"""From an interaction to each tube's waveform: its mean, and random events processed as pax would."""

from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

from jaxtpc.detector.api import Detector
from jaxtpc.detector.physics.counts import normal, photoelectrons
from jaxtpc.detector.physics.digitiser import DT, PHASES, Traces
from jaxtpc.detector.physics.optics import Scalar
from jaxtpc.detector.physics.timing import Delay
from jaxtpc.detector.physics.tubes import PerTube, Tubes
from jaxtpc.detector.simulation.areas import EMISSION_DRAWS, Emission, emit, expected_areas
from jaxtpc.detector.simulation.derivatives import without_derivatives
from jaxtpc.detector.simulation.interactions import Interaction, over_interactions, simulate_all
from jaxtpc.parallel.devices import in_turn_on_cpu
from jaxtpc.parallel.events import Chunk
from jaxtpc.parallel.keys import Key, philox_key

LAG = 500.0  # ns from the drift time to the middle of the window
BLOCK = 256  # photons at a time
MOST_PULSES = 2**17  # more photons than this arrive in bunches, so that no event takes long
TUBE_DRAWS = 4
# Where the numbers start that are folded into an event's key, for its afterpulses, its photons and its electrons.
AFTERPULSE_STREAM, PHOTON_STREAM, ELECTRON_STREAM = 2**22, 2**23, 2**24
CHUNK = Chunk(1, 16)
NO_DERIVATIVES = (
    "simulate_waveforms cannot be differentiated, since its photons, hits and peaks are discrete; differentiate "
    "expected_waveform or simulate, or pass its arguments through jax.lax.stop_gradient"
)


def expected_waveform(
    detector: Detector | str | Path, x: Any, y: Any, electrons: Any, depth: Any = 0.0
) -> Float[Array, "... tubes samples"]:
    """Mean pe in each 10 ns sample of each tube: `expected_signal`, spread over time. It is differentiable.

    >>> mean = expected_waveform(Detector.load("xenon1t"), 0.0, 0.0, 1000)
    >>> mean.shape, round(float(mean.sum()), -2)
    ((248, 1032), 29400.0)
    """
    return over_interactions(_expected_waveform, (), CHUNK, detector, x, y, electrons, depth)


def simulate_waveforms(
    key: Key,
    detector: Detector | str | Path,
    x: Any,
    y: Any,
    electrons: Any,
    depth: Any = 0.0,
    *,
    per_tube: bool = True,
) -> dict[str, Array]:
    """Like `simulate`, with `area_per_channel` integrated from the peak's hits, their `sum_waveform` (..., samples) in
    pe a sample, its `dt` (ns) and, if `per_tube`, the digitised `waveforms` (..., tubes, samples) with their noise.
    Differentiating it raises an `InputError`.

    >>> events = simulate_waveforms(jax.random.key(0), "xenon1t", 0.0, 0.0, 25, depth=[0.0, 90.0])
    >>> events["waveforms"].shape, bool(np.isclose(events["sum_waveform"].sum(), events["area_per_channel"].sum()))
    ((2, 248, 1032), True)
    """
    one = _with_traces if per_tube else waveform_event
    return simulate_all(one, CHUNK, key, detector, x, y, electrons, depth)


def waveform_event(key: Array, detector: Detector, *interaction: Scalar) -> dict[str, Array]:
    """`simulate_waveforms` for a single (x, y, electrons, depth), unchecked and without each tube's trace."""
    return _in_turn(False, key, detector, *interaction)


def _with_traces(key: Array, detector: Detector, *interaction: Scalar) -> dict[str, Array]:
    return _in_turn(True, key, detector, *interaction)


def _in_turn(per_tube: bool, key: Array, *arguments: Any) -> dict[str, Array]:
    return in_turn_on_cpu(partial(_event, per_tube))(key, *without_derivatives(NO_DERIVATIVES, arguments))


def _event(
    per_tube: bool, key: Array, detector: Detector, x: Scalar, y: Scalar, electrons: Scalar, depth: Scalar
) -> dict[str, Array]:
    key, tubes, digitiser = philox_key(key), detector.tubes, detector.digitiser
    uniform = jax.random.uniform(key, (TUBE_DRAWS * len(tubes) + EMISSION_DRAWS,), jnp.float32)
    unsplit = replace(detector, stray_electrons=detector.stray_electrons * detector.timing.stray_excess)
    emission = emit(uniform[-EMISSION_DRAWS:], unsplit, x, y, electrons, depth)
    uniform = uniform[:-EMISSION_DRAWS].reshape(TUBE_DRAWS, -1)
    (of_photons, of_noise), (light_error, baseline_error) = uniform[:2], normal(uniform[2:])
    expected = emission.photons * jnp.maximum(1 + tubes.model_error * light_error, 0)
    # Without the barriers, here and below, XLA fuses gathers and joins into long loops, which it then cannot vectorise.
    of_photons, rates = jax.lax.optimization_barrier((of_photons, jnp.nan_to_num(expected)))
    photons = photoelectrons(of_photons, rates, 0.0)
    traces, last_photon = _with_pulses(key, detector, emission, photons, digitiser.baselines(of_noise))

    # pax repairs a saturated pulse from the other tubes. The repair is taken as exact: hits see the whole pulse.
    hits = digitiser.hits(baseline_error, tubes, traces)[: len(tubes)]
    to_pe = tubes.alive / digitiser.counts_per_pe(tubes) + 0 * expected
    to_pe *= _recorded_share(jax.random.fold_in(key, AFTERPULSE_STREAM), tubes, hits, to_pe)
    sum_waveform = (to_pe[:, None] * hits).sum(axis=0)
    in_peak = digitiser.in_peak(sum_waveform, last_photon.astype(hits.dtype)).astype(hits.dtype)
    event = emission.truth | {
        "area_per_channel": (hits * in_peak[None]).sum(axis=1) * to_pe,
        "sum_waveform": sum_waveform * in_peak,
        "dt": jnp.float32(DT),
    }
    if per_tube:
        event["waveforms"] = jnp.minimum(jnp.floor(traces[: len(tubes)]), digitiser.adc_range) * to_pe[:, None]
    return event


def _recorded_share(key: Array, tubes: Tubes, hits: Traces, to_pe: PerTube) -> PerTube:
    """What each tube records for a true pe. Afterpulses and saturation scale its whole trace."""
    if tubes.afterpulses is None and tubes.saturation_area is None:
        return tubes.area_scale
    area = jnp.maximum(hits.sum(axis=1) * to_pe, 1e-3)
    return tubes.recorded(tubes.with_afterpulses(key, area)) / area


def _with_pulses(
    key: Array, detector: Detector, emission: Emission, photons: PerTube, traces: Traces
) -> tuple[Traces, Array]:
    """The traces with a pulse for each photon, in counts, and the sample of the last photon that is not a stray's.
    The work grows with the photons, and no shape does."""
    tubes, digitiser, truth = detector.tubes, detector.digitiser, emission.truth
    of_electron, of_photon, of_stray = _delays(detector, truth["x_s2"], truth["y_s2"], -truth["z"])
    bunch = jnp.maximum(jnp.ceil(photons.sum() / MOST_PULSES), 1)
    pulses = jnp.ceil(photons / bunch)
    ends, shapes = jnp.cumsum(pulses), digitiser.pulses()
    of_tube = jnp.stack([photons, ends, emission.stray_share, digitiser.counts_per_pe(tubes)], axis=1)

    def add_block(block: Array, so_far: tuple[Traces, Array]) -> tuple[Traces, Array]:
        traces, last = so_far
        count = block * BLOCK + jnp.arange(BLOCK, dtype=jnp.int32)
        index = count.astype(ends.dtype)
        (which, double, charge), timing = _uniform_pairs(key, PHOTON_STREAM, count, 3)
        tube = (ends[:, None] <= index[None]).astype(ends.dtype).sum(axis=0).astype(jnp.int32)
        in_tube, end, stray_share, scale = jax.lax.optimization_barrier(tuple(_rows(of_tube, tube).T))
        stray = which < stray_share
        electron = jnp.where(
            stray,
            emission.strays * which / stray_share,
            emission.strays + jnp.ceil(emission.extracted) * (which - stray_share) / (1 - stray_share),
        )
        # An electron's time is drawn again, from its own number, for each of its photons: no list of them is kept.
        arrival, (late, _) = _uniform_pairs(key, ELECTRON_STREAM, electron.astype(jnp.int32), 2)
        time = sum(delay(draw) for delay, draw in zip(of_electron + of_photon, [*arrival, *timing], strict=True))
        place = _place(detector, time + jnp.where(stray, of_stray(late), 0))
        area = scale * _charge(tubes, jnp.minimum(bunch, in_tube - bunch * (end - 1 - index)), double, charge)
        place, area = jax.lax.optimization_barrier((place, jnp.where(index < ends[-1], area, 0)))
        sample = jnp.floor(place).astype(jnp.int32)
        added = area[:, None].astype(traces.dtype) * _rows(
            shapes, (PHASES * (place - jnp.floor(place))).astype(jnp.int32)
        )
        last = jnp.maximum(last, jnp.where(stray | (index >= ends[-1]), 0, sample).max())
        layout = jax.lax.ScatterDimensionNumbers((1,), (0,), (0, 1))
        return jax.lax.scatter_add(traces, jnp.stack([tube, sample], axis=1), added, layout, mode="drop"), last

    return jax.lax.fori_loop(0, jnp.ceil(ends[-1] / BLOCK).astype(jnp.int32), add_block, (traces, jnp.int32(0)))


def _uniform_pairs(key: Array, stream: int, numbers: Array, pairs: int) -> tuple[Array, ...]:
    """Two arrays (`pairs`, numbers) of uniform draws, each of which depends on its number and on the key alone.
    They are the two words of a folded key, which is far cheaper than drawing from that key."""
    folded = jax.lax.optimization_barrier(stream + pairs * numbers[None] + np.arange(pairs, dtype=np.int32)[:, None])
    words = jax.random.key_data(jax.vmap(jax.vmap(partial(jax.random.fold_in, key)))(folded))
    draws = ((words[..., word] >> 9).astype(jnp.int32).astype(jnp.float32) / 2**23 for word in (0, 1))
    return jax.lax.optimization_barrier(tuple(draws))


def _rows(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def _charge(tubes: Tubes, photons: Array, double: Array, charge: Array) -> Array:
    """The area (pe) of a bunch, from two uniform draws: exact for one photon, and in mean and variance for more.
    The number of double pe is rounded at random, which is far cheaper than a binomial; the spread makes up the rest."""
    mean = photons * tubes.double_pe
    pe, part = photons + jnp.floor(mean + double), mean - jnp.floor(mean)
    missing = jnp.maximum(mean * (1 - tubes.double_pe) - part * (1 - part), 0)
    return tubes.charge(pe, normal(charge) * jnp.sqrt(1 + missing / (jnp.maximum(pe, 1) * tubes.charge_spread**2)))


def _delays(detector: Detector, x_s2: Scalar, y_s2: Scalar, depth: Scalar) -> tuple[list[Delay], list[Delay], Delay]:
    """Those of every electron and of every photon, and the further one of a stray electron."""
    timing, u, v = detector.timing, x_s2 / detector.radius, y_s2 / detector.radius
    of_electron = timing.electron_delays(detector.drift_time(depth), detector.drift_velocity)
    return of_electron, timing.photon_delays(u, v), timing.stray(u, v)


def _place(detector: Detector, time: Any) -> Array:
    """Where in the window, in samples, a time after the drift time falls."""
    return (time - LAG) / DT + detector.digitiser.samples / 2


def _expected_waveform(detector: Detector, event: Interaction) -> Float[Array, "tubes samples"]:
    """The share of the light in each sample is all the delays and the pulse, convolved through their spectra."""
    size = 2 * detector.digitiser.samples  # so that nothing wraps around into the window
    scores = np.linspace(-5, 5, size + 1, dtype=np.float32)
    draws, chances = ndtr((scores[1:] + scores[:-1]) / 2), jnp.diff(ndtr(scores))

    def spectrum(delay: Delay) -> Array:
        samples = delay(draws) / DT
        first, part = jnp.floor(samples).astype(int), samples - jnp.floor(samples)
        histogram = jnp.zeros(size).at[first % size].add(chances * (1 - part))
        return jnp.fft.rfft(histogram.at[(first + 1) % size].add(chances * part))

    of_electron, of_photon, of_stray = _delays(detector, *detector.to_s2(event.x, event.y, event.depth), event.depth)
    pulse = jnp.fft.rfft(detector.digitiser.pulses().mean(axis=0), size)
    start = spectrum(lambda draws: DT * (_place(detector, 0 * draws) - 0.5))  # the mean pulse starts mid-sample
    light = 1 + detector.stray_electrons * spectrum(of_stray)
    light = reduce(jnp.multiply, map(spectrum, of_electron + of_photon), light * start * pulse)
    shape = jnp.maximum(jnp.fft.irfft(light)[: size // 2], 0) / (1 + detector.stray_electrons)
    return jnp.outer(expected_areas(detector, event), shape)
