"""Derivatives of random draws that hold counts and thresholds, which are flat wherever they are continuous.

A draw a of mean μ and covariance Σ is given the derivative dμ + ½ dΣ Σ⁻¹ (a - μ). That is the derivative of a linear
map of a whose image keeps the right mean and covariance as the parameters change. So a sample's first and second
moments have the right gradients, while the draws, and the time that they take, stay as they are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array

from jaxtpc.errors import InputError

LEAST_VARIANCE = 1e-6  # pe², which keeps Σ invertible where a tube is dead or dark
TOLERANCE = 1e-4  # of the conjugate gradients that apply Σ⁻¹
SECOND_DERIVATIVES = "simulate has only first derivatives; take second ones of expected_signal or log_likelihood"


class Moments(Protocol):
    """A pytree with the mean and covariance of a vector. `variance` is the part that no two components share."""

    @property
    def mean(self) -> Array: ...

    @property
    def variance(self) -> Array: ...

    def covariance_times(self, vector: Array) -> Array: ...


def with_moments(drawn: Array, moments: Callable[..., Moments], *parameters: Any) -> Array:
    """`drawn`, with the derivatives that follow from `moments(*parameters)`, which is called only to differentiate."""
    return _with_moments(moments, jax.lax.stop_gradient(drawn), parameters)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_moments(moments: Callable[..., Moments], drawn: Array, parameters: Any) -> Array:
    return drawn


@partial(_with_moments.defjvp, symbolic_zeros=True)
def _with_moments_jvp(moments: Callable[..., Moments], primals: Any, tangents: Any) -> tuple[Array, Array]:
    drawn, (leaves, tree) = primals[0], jax.tree.flatten(without_derivatives(SECOND_DERIVATIVES, primals[1]))
    moving = {i: each for i, each in enumerate(jax.tree.leaves(tangents[1])) if not isinstance(each, SymbolicZero)}

    def surrogate(changed: dict[int, Array]) -> Array:
        parameters = jax.tree.unflatten(tree, [changed.get(i, leaf) for i, leaf in enumerate(leaves)])
        return _surrogate(drawn, moments(*parameters)).astype(drawn.dtype)

    return drawn, jax.jvp(surrogate, ({i: leaves[i] for i in moving},), (moving,))[1]


def _surrogate(drawn: Array, moments: Moments) -> Array:
    """μ + ½ (Σ + N) Σ⁻¹ (a - μ), in which only the first μ, Σ and N move.

    An antisymmetric N changes no moment. This one makes the total's derivative depend on the total alone, so that
    the noise of the single components stays out of it.
    """
    fixed, ones = jax.lax.stop_gradient(moments), jnp.ones_like(moments.mean)
    whitened, _ = cg(
        lambda vector: fixed.covariance_times(vector) + LEAST_VARIANCE * vector,
        drawn - fixed.mean,
        tol=TOLERANCE,
        M=lambda vector: vector / (fixed.variance + LEAST_VARIANCE),
    )
    moved, with_total = jax.vmap(moments.covariance_times)(jnp.stack([whitened, ones]))
    slope = jax.lax.stop_gradient(with_total / (with_total.sum() + LEAST_VARIANCE))  # of each component on the total
    antisymmetric = with_total * (slope * whitened).sum() - slope * (with_total * whitened).sum()
    return moments.mean + (moved + antisymmetric) / 2


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def without_derivatives(reason: str, tree: Any) -> Any:
    """`tree` itself. Differentiating it raises an `InputError` with this reason."""
    return tree


@without_derivatives.defjvp
def _refuse(reason: str, primals: Any, tangents: Any) -> Any:
    raise InputError(reason)
