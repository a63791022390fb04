"""The forward model: from an interaction to the light that each tube expects."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxtpc.detector.physics.digitiser import Digitiser
from jaxtpc.detector.physics.distortion import DistortionFormula
from jaxtpc.detector.physics.grid import Grid
from jaxtpc.detector.physics.optics import Paraboloid, Pattern, PerTopTube, S1Collection, Scalar, radius_of
from jaxtpc.detector.physics.timing import Timing
from jaxtpc.detector.physics.tubes import Tubes
from jaxtpc.errors import InputError
from jaxtpc.roots import bracketed_root

SURFACE_WIDTH = 220.0  # ns, the standard deviation in time of an S2 that has not diffused
BISECTIONS, SECANTS = 7, 3  # to invert the distortion: down to one cell of its table, then within that cell


@dataclass(frozen=True)
class ForwardModel:
    """The geometry, maps and constants of a dual-phase TPC, and the response that follows from them.

    Lengths are in cm and times in ns; depth is measured down from the liquid's surface (z = -depth). The light
    yield is a function of the interaction's position, as in pax, or with `yield_at_s2` of the S2's.

    The fields that end in `_error` are standard deviations of what the model has wrong. Simulators draw them anew for
    each event, and every interval includes them.
    """

    radius: Scalar
    drift_length: Scalar
    tubes: Tubes
    timing: Timing
    digitiser: Digitiser
    pattern: Pattern | Grid
    light_yield: Paraboloid | Grid
    distortion: DistortionFormula | Grid
    photons_per_electron: Scalar
    top_fraction: Scalar
    yield_error: Scalar
    stray_electrons: Scalar
    stray_shape: PerTopTube  # `mean_light_collection`, on a scale that does not depend on the pattern's
    electron_lifetime: Scalar
    drift_velocity: Scalar
    drift_offset: Scalar
    lifetime_error: Scalar  # as a share of the electron lifetime
    position_error: Scalar  # of the light map, in x and in y
    distortion_error: Scalar  # at the cathode's edge; it grows in proportion to the radius and the depth
    distortion_error_map: Grid | None  # a further one, over (r, z)
    g1: Scalar  # pe of S1 for each photon made, on average over the volume; 0 if unknown
    s1_collection: S1Collection | Grid  # over (x, y, z) or (r, z)
    g1_error: Scalar  # of both, as a share
    g1_g2_covariance: Scalar  # between that error and the `yield_error`; only intervals use it
    w_value: Scalar  # eV for each photon or electron
    yield_at_s2: bool = field(metadata={"static": True})

    def with_dead(self, channels: ArrayLike) -> Self:
        """This detector with these channels dead too.

        >>> from jaxtpc import Detector
        >>> int(Detector.load("xenon1t").with_dead([1, 2, 12]).tubes.alive.sum())
        245
        """
        alive = np.array(self.tubes.alive)
        for channel in np.ravel(channels).tolist():
            if isinstance(channel, bool) or channel not in range(len(alive)):
                raise InputError(f"dead channel {channel!r} does not exist; channels are 0 to {len(alive) - 1}")
            alive[int(channel)] = 0
        return replace(self, tubes=replace(self.tubes, alive=jax.device_put(alive)))

    @property
    def pitch(self) -> Scalar:
        """The typical distance (cm) between top tubes, if they cover the disc."""
        return 2 * self.radius / self.tubes.n_top**0.5

    def distance_to_tubes(self, x: Scalar, y: Scalar) -> PerTopTube:
        """From an S2 to each top tube, on a scale that suits the light's fall: logarithmic, and 1 across the array."""
        tube_x, tube_y = self.tubes.position[: self.tubes.n_top].T
        across = self.radius + jnp.maximum(radius_of(tube_x, tube_y).max(), self.radius)
        square = ((x - tube_x) ** 2 + (y - tube_y) ** 2) / self.pitch**2
        return jnp.log(1 + square) / jnp.log1p((across / self.pitch) ** 2)

    def point_on_disc(self, area: Array, turn: Array) -> tuple[Array, Array]:
        """A position that is uniform on the disc, from two uniform draws."""
        r, angle = self.radius * area**0.5, 2 * np.pi * turn
        return r * jnp.cos(angle), r * jnp.sin(angle)

    def light_collection(self, x: Scalar, y: Scalar) -> PerTopTube:
        """Light that reaches each top tube from an electron extracted here, on any scale."""
        if isinstance(self.pattern, Grid):
            return self.pattern(x, y)
        return self.pattern(self.tubes.position[: self.tubes.n_top], x, y)

    def mean_light_collection(self) -> PerTopTube:
        """The mean of `light_collection` over the disc: what a stray electron gives on average."""
        return self.stray_shape * self.light_collection(0 * self.radius, 0 * self.radius).mean()

    def top_light(self, x_s2: Scalar, y_s2: Scalar) -> PerTopTube:
        """Light that each top tube, dead or alive, would detect from an S2 here and its strays, on any scale."""
        stray = self.stray_electrons * self.mean_light_collection()
        return self.tubes.efficiency[: self.tubes.n_top] * (self.light_collection(x_s2, y_s2) + stray)

    def shares(self, x_s2: Scalar, y_s2: Scalar) -> Float[Array, " tubes"]:
        """The chance that a detected photon is in each tube."""
        return self.shares_of(self.top_light(x_s2, y_s2))

    def shares_of(self, top: PerTopTube) -> Float[Array, " tubes"]:
        """`shares` for this light on the top array. The bottom array is lit evenly."""
        n_bottom = len(self.tubes) - len(top)
        bottom = jnp.full(n_bottom, (1 - self.top_fraction) / max(n_bottom, 1))
        # Without the barrier XLA fuses the join into every consumer as a branch, which stops vectorisation.
        return jnp.concatenate(jax.lax.optimization_barrier([top * (self.top_fraction / top.sum()), bottom]))

    def photons(self, x: Scalar, y: Scalar, depth: Scalar | float = 0.0) -> Scalar:
        """Photons detected, by all tubes alive, per extracted electron from an interaction here."""
        if self.yield_at_s2:
            x, y = self.to_s2(x, y, jnp.asarray(depth, jnp.float32))
        if isinstance(self.light_yield, Grid):
            return self.photons_per_electron * self.light_yield(x, y)[0]
        return self.photons_per_electron * self.light_yield(x / self.radius, y / self.radius)

    @property
    def area_per_electron(self) -> Scalar:
        """The pe that a typical extracted electron gives, in all tubes and before any loss."""
        return self.photons_per_electron * self.tubes.photon_moments()[0]

    def photons_from_depth(self, x: Scalar, y: Scalar, depth: Scalar) -> Scalar:
        """Mean photons per electron made here, after the losses on the way up and with the stray electrons."""
        return self.photons(x, y, depth) * self.survival(depth) * (1 + self.stray_electrons)

    def relative_s1(self, x: Scalar, y: Scalar, depth: Scalar) -> Scalar:
        """The S1's light collection here, over that for which `g1` holds."""
        if isinstance(self.s1_collection, Grid):
            return _at_place(self.s1_collection, x, y, depth)
        return self.s1_collection(radius_of(x, y) / self.radius, depth / self.drift_length)

    @property
    def kev_per_quantum(self) -> Scalar:
        return self.w_value / 1000

    def drift_time(self, depth: Scalar) -> Scalar:
        """Time (ns) from the interaction to the S2."""
        return depth / self.drift_velocity + self.drift_offset

    def tubes_at(self, depth: Scalar) -> Tubes:
        """The tubes as they respond to an S2 from this depth: the wider it is, the more pulses stand alone."""
        spread = self.timing.diffusion_time(depth / self.drift_velocity, self.drift_velocity)
        return replace(self.tubes, tail_photons=self.tubes.tail_photons * jnp.hypot(1, spread / SURFACE_WIDTH))

    def survival(self, depth: Scalar) -> Scalar:
        """The chance that an electron reaches the surface."""
        return jnp.exp(-self.drift_time(depth) / self.electron_lifetime)

    def charge_error(self, depth: Scalar) -> tuple[Scalar, Scalar]:
        """The two independent relative errors of the light from this depth: the yield's, and the lifetime's."""
        return self.yield_error, self.lifetime_error * self.drift_time(depth) / self.electron_lifetime

    def radial_error(self, r: Scalar, depth: Scalar) -> tuple[Scalar, Scalar]:
        """The two independent errors (cm) of the distortion at this radius and depth: the formula's, and the map's."""
        mapped = 0 * r if self.distortion_error_map is None else self.distortion_error_map(r, -depth)[0]
        return self.distortion_error * r / self.radius * depth / self.drift_length, mapped

    def to_s2(self, x: Scalar, y: Scalar, depth: Scalar) -> tuple[Scalar, Scalar]:
        """Where the electrons from an interaction reach the surface and make light."""
        r = radius_of(x, y)
        if isinstance(self.distortion, Grid):
            shift = _at_place(self.distortion, x, y, depth)
        else:
            shift = self.distortion(r / self.radius, depth / self.drift_length)
        scale = jnp.maximum(1 + shift / r, 0)
        return scale * x, scale * y

    def furthest_s2(self, x: Scalar, y: Scalar, depth: Scalar) -> Scalar:
        """The radius of the S2 of an interaction at the wall, in the direction of (x, y)."""
        stretch = self.radius / radius_of(x, y)
        return radius_of(*self.to_s2(stretch * x, stretch * y, depth))

    def from_s2(self, x_s2: Scalar, y_s2: Scalar, depth: Scalar) -> tuple[Scalar, Scalar]:
        """The inverse of `to_s2`. Light from further out than electrons can reach is put at the wall."""
        r_s2 = radius_of(x_s2, y_s2)
        cos, sin = x_s2 / r_s2, y_s2 / r_s2

        def excess(r: Scalar) -> Scalar:
            return radius_of(*self.to_s2(r * cos, r * sin, depth)) - r_s2

        r = bracketed_root(excess, jnp.zeros_like(r_s2), jnp.full_like(r_s2, self.radius), BISECTIONS, SECANTS)
        return r * cos, r * sin


def _at_place(table: Grid, x: Scalar, y: Scalar, depth: Scalar) -> Scalar:
    """From a table over (r, z) or (x, y, z)."""
    return (table(radius_of(x, y), -depth) if len(table.low) == 2 else table(x, y, -depth))[0]
