"""When an S2's photons reach the digitiser: the delays that add to the drift time.

Each delay is a function from a uniform draw to a time (ns). Random events apply it to random numbers, and the
expected waveform to a grid of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtpc.detector.physics.counts import normal
from jaxtpc.detector.physics.optics import Paraboloid, Scalar

type Delay = Callable[[Array], Array]

LIQUID_PERMITTIVITY = 1.874
MOBILITY = 7.455e-7  # cm/ns for each kV/cm, at 1 bar per kelvin: 0.54 mm/µs per townsend
LUMINESCENCE_THRESHOLD = 0.8  # kV/cm per bar
SINGLET_LIFETIME = 5.88  # ns
WIRE_STEPS = 4
MEAN_DRAWS = 32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gas:
    """The gap (cm) from the liquid to the anode. Its field is even until `wire_zone` from a wire, then 1/r."""

    gap: Paraboloid
    gate_to_anode: Scalar
    anode_voltage: Scalar
    pressure: Scalar
    temperature: Scalar
    wire_zone: Scalar
    wire_radius: Scalar

    def crossing(self, u: Scalar, v: Scalar) -> Delay:
        """From an electron's extraction at (x, y) = (u, v) R to the making of an excimer."""
        gap = self.gap(u, v)
        voltage = self.anode_voltage / (1 + (self.gate_to_anode - gap) / (LIQUID_PERMITTIVITY * gap))
        even = voltage / (gap + self.wire_zone * (jnp.log(self.wire_zone / self.wire_radius) - 1))
        r = self.wire_zone * (self.wire_radius / self.wire_zone) ** np.linspace(0, 1, WIRE_STEPS + 1, dtype="f")
        length = jnp.append(gap - self.wire_zone, -jnp.diff(r))
        field = even * jnp.append(1, self.wire_zone / jnp.sqrt(r[1:] * r[:-1]))
        duration = length / (MOBILITY * field * self.temperature / self.pressure)
        # Weighted by the speed too, which gives pax's times of emission.
        light = length * field * jnp.maximum(field - LUMINESCENCE_THRESHOLD * self.pressure, 1e-3)
        share = light / light.sum()
        steps = list(zip(jnp.cumsum(share) - share, share, duration, strict=True))
        return lambda draw: jnp.asarray(
            sum(time * jnp.clip((draw - start) / part, 0, 1) for start, part, time in steps)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Timing:
    """`diffusion` is the constant along the drift, in cm²/s. `stray_excess` is the number of stray electrons freed
    for each that merges with a typical S2, and `singlet_fraction` a share of the excimers. The others are in ns."""

    gas: Gas
    diffusion: Scalar
    trapping: Scalar
    stray_delay: Scalar
    stray_spread: Scalar
    stray_excess: Scalar
    singlet_fraction: Scalar
    triplet_lifetime: Scalar
    transit_time: Scalar
    transit_spread: Scalar

    def diffusion_time(self, drift_time: Scalar, drift_velocity: Scalar) -> Scalar:
        """The spread of the electrons' arrival."""
        return (2e-9 * self.diffusion * drift_time + 1e-20) ** 0.5 / drift_velocity

    def electron_delays(self, drift_time: Scalar, drift_velocity: Scalar) -> list[Delay]:
        """Diffusion, and trapping under the surface."""
        spread = self.diffusion_time(drift_time, drift_velocity)
        return [lambda draw: spread * normal(draw), lambda draw: self.trapping * _exponential(draw)]

    def stray(self, u: Scalar, v: Scalar) -> Delay:
        """How much later than the S2's electrons a stray one comes: `stray_delay` counts from the S2's light."""
        draws = (np.arange(MEAN_DRAWS, dtype=np.float32) + 0.5) / MEAN_DRAWS
        mean = self.stray_delay + sum(delay(jnp.asarray(draws)).mean() for delay in self.photon_delays(u, v))
        return lambda draw: mean + self.stray_spread * normal(draw)

    def photon_delays(self, u: Scalar, v: Scalar) -> list[Delay]:
        """The crossing of the gas, the excimer's decay, and the transit through the tube."""
        return [self.gas.crossing(u, v), self._decay, self._transit]

    def _decay(self, draw: Array) -> Array:
        share, singlet = self.singlet_fraction, draw < self.singlet_fraction
        within = jnp.where(singlet, draw / share, (draw - share) / (1 - share))
        return jnp.where(singlet, SINGLET_LIFETIME, self.triplet_lifetime) * _exponential(within)

    def _transit(self, draw: Array) -> Array:
        return self.transit_time + self.transit_spread * normal(draw)


def _exponential(draw: Array) -> Array:
    return -jnp.log(jnp.maximum(1 - draw, 1e-7))
