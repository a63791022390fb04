"""The standard normal between two bounds, which may be infinite or far out in one tail."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array
from scipy.special import erfcx

INV_SQRT_2PI = (2 * np.pi) ** -0.5
NARROW = 0.03  # under this width, in units of the density's own scale, a series is better than a difference
FAR_TAIL = 10.0  # beyond, the tail is too thin for `ndtri`, and as good as Rayleigh's
KNEE = 3.0
# The mass beyond z, times exp(z² / 2) / t, is smooth in t = KNEE / (KNEE + z): a polynomial has it to 1e-7.
# It is several times quicker than `log_ndtr`, which would be most of the cost of training.
_TAIL = np.polynomial.Chebyshev.interpolate(lambda t: erfcx(KNEE * (1 / t - 1) / 2**0.5) / (2 * t), 10, (0, 1))
_COEFFICIENTS = _TAIL.convert(kind=np.polynomial.Polynomial, domain=(0, 1)).coef[::-1].tolist()


@jax.custom_jvp
def log_mass(low: Array, high: Array) -> Array:
    """log(Φ(high) − Φ(low)), for finite bounds.

    >>> round(float(log_mass(jnp.array(30.0), jnp.array(1e6))), 2)
    -454.32
    """
    mass, gap = _scaled_mass(low, high)
    return jnp.log(mass) - gap**2 / 2


@log_mass.defjvp
def _log_mass_jvp(bounds: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    mass, gap = _scaled_mass(*bounds)
    at_low, at_high = (_density_ratio(gap, abs(bound)) * (INV_SQRT_2PI / mass) for bound in bounds)
    return jnp.log(mass) - gap**2 / 2, at_high * changes[1] - at_low * changes[0]


def quantile(share: Array, low: Array, high: Array) -> Array:
    """The value with this `share` of the mass between finite `low` and it.

    >>> round(float(quantile(jnp.array(0.5), jnp.array(0.0), jnp.array(1e6))), 3)
    0.674
    """
    flipped = low + high > 0  # a float resolves only the lower tail
    far, near = jnp.where(flipped, -high, low), jnp.where(flipped, -low, high)
    below = jnp.where(flipped, 1 - share, share)
    outside = _scaled_tail(-far) * _density_ratio(0.0, far)
    bulk = ndtri(jnp.clip(outside + below * jnp.exp(log_mass(low, high)), 1e-37, 1 - 1e-7))
    tail = -jnp.sqrt(near**2 - 2 * jnp.log(below + (1 - below) * _density_ratio(near, far)))
    value = jnp.where(near < -FAR_TAIL, tail, bulk)
    value = jnp.where((near - far) * (1 - far) < 1e-3, far + below * (near - far), value)
    return jnp.clip(jnp.where(flipped, -value, value), low, high)


def _scaled_mass(low: Array, high: Array) -> tuple[Array, Array]:
    """The mass between the bounds times exp(gap² / 2); and the gap between them and zero."""
    gap = jnp.maximum(jnp.maximum(low, -high), 0)
    past_low, past_high = (_scaled_tail(abs(bound)) * _density_ratio(gap, abs(bound)) for bound in (low, high))
    mass = jnp.where(gap > 0, abs(past_low - past_high), 1 - past_low - past_high)
    width, mean_exponent = high - low, (low * high - gap**2) / 2 + (high - low) ** 2 / 6
    series = INV_SQRT_2PI * width * (1 - mean_exponent + (gap * width) ** 2 / 6)
    return jnp.maximum(jnp.where(width * (1 + gap) < NARROW, series, mass), 1e-30), gap


def _scaled_tail(z: Array) -> Array:
    t, total = KNEE / (KNEE + z), 0.0 * z
    for coefficient in _COEFFICIENTS:
        total = total * (2 * t - 1) + coefficient
    return t * total


def _density_ratio(start: Array | float, end: Array) -> Array:
    """The density at `end` over that at `start`."""
    return jnp.exp((start - end) * (start + end) / 2)
