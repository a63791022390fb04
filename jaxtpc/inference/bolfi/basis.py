"""Basis functions of the parameters, for regressions on the evidence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.linalg import block_diag

from jaxtpc.inference.bolfi.gp import Kernel, Points
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.linear import inverse_factor, product

JITTER = 2e-5  # with less, a float32 Cholesky factorisation fails
MOST_INDUCING_POINTS = 256
BUMPS = -3.0, -1.5, 0.0, 1.5, 3.0


class Standardiser(NamedTuple):
    """The map (values - centre) / scale, to zero mean and unit variance."""

    centre: Array
    scale: Array

    @staticmethod
    def of(evidence: Evidence, values: Array) -> "Standardiser":
        centre, sd = evidence.moments(values)
        return Standardiser(centre, jnp.where(sd > 0, sd, 1))

    @staticmethod
    def of_latest(evidence: Evidence) -> "Standardiser":
        """Of the parameters in the later half of the evidence, which lie around the posterior."""
        return Standardiser.of(evidence._replace(used=evidence.is_late), evidence.theta)

    def __call__(self, values: Array) -> Array:
        return (values - jnp.broadcast_to(self.centre, values.shape)) / jnp.broadcast_to(self.scale, values.shape)


class InducingBasis(NamedTuple):
    """A constant, each parameter, and a GP's kernel at inducing `points`. Times the `whitener`, the last are features
    whose independent normal weights give the GP (Rasmussen and Williams, Sec. 8.3.1)."""

    standardise: Standardiser
    kernel: Kernel
    points: Points
    whitener: Float[Array, "size size"]

    @staticmethod
    def of(standardise: Standardiser, log_lengthscale: Array, evidence: Evidence, used: Array) -> "InducingBasis":
        """A pivoted Cholesky factorisation picks the points that the others explain least, the later ones first."""
        x, (capacity, dim) = standardise(evidence.theta), evidence.theta.shape
        kernel = Kernel(log_lengthscale, jnp.zeros(()), *[jnp.full((), -jnp.inf)] * 2)
        count = min(max(16 * (dim + 1), capacity // 8), capacity // 2, MOST_INDUCING_POINTS)
        relevance = jnp.where(used, 0.01 + (jnp.arange(capacity, dtype=float) / evidence.filled.astype(float)) ** 2, 0)

        def pivot(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
            factor, unexplained = carry
            row = (relevance * unexplained).argmax()
            column = (kernel.row(x[row], x) - product(factor[:, row], factor)) / jnp.sqrt(unexplained[row] + JITTER)
            return (factor.at[index].set(column), jnp.maximum(unexplained - column**2, 1e-9)), x[row]

        _, points = jax.lax.scan(pivot, (jnp.zeros((count, capacity)), jnp.ones(capacity)), jnp.arange(count))
        whitener = inverse_factor(jax.vmap(kernel.row, (0, None))(points, points) + JITTER * jnp.eye(count))
        return InducingBasis(standardise, kernel, points, jax.scipy.linalg.block_diag(jnp.eye(dim + 1), whitener))

    @staticmethod
    def fixed(standardise: Standardiser, lengthscale: float, points: np.ndarray) -> "InducingBasis":
        """At given standardised `points`, so that the factorisation is no part of the program."""
        covariance = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / (2 * lengthscale**2))
        whitener = np.linalg.inv(np.linalg.cholesky(covariance + JITTER * np.eye(len(points))))
        kernel = Kernel._make([np.log([lengthscale]), *np.array([0, -np.inf, -np.inf])])
        fields = kernel, points, block_diag(np.eye(points.shape[1] + 1), whitener)
        return InducingBasis(standardise, *jax.tree.map(lambda field: jnp.asarray(field, float), fields))

    @property
    def groups(self) -> Bool[np.ndarray, "groups size"]:
        """The constant, each slope, and the GP each have a prior variance."""
        count, dim = self.points.shape
        return np.arange(dim + 2)[:, None] == np.minimum(np.arange(dim + 1 + count), dim + 1)

    def __call__(self, theta: Float[Array, " dim"]) -> Float[Array, " size"]:
        x = self.standardise(theta)
        return jnp.concatenate([jnp.ones(1), x, self.kernel.row(x, self.points)])

    def features(self, theta: Array) -> Array:
        return product(jnp.vectorize(self, signature="(dim)->(size)")(theta), self.whitener.T)


class AdditiveBasis(NamedTuple):
    """A constant; and in each parameter a slope and broad bumps, on a scale that turns logarithmic away from the
    posterior."""

    standardise: Standardiser

    @property
    def groups(self) -> Bool[np.ndarray, "groups size"]:
        """The constant, each slope, and each parameter's bumps have a prior variance."""
        dim = len(self.standardise.scale)
        return np.arange(2 * dim + 1)[:, None] == np.r_[: dim + 1, np.tile(np.arange(dim) + dim + 1, len(BUMPS))]

    def __call__(self, theta: Float[Array, " dim"]) -> Float[Array, " size"]:
        place = jnp.arcsinh(self.standardise(theta))
        return jnp.concatenate(
            [jnp.ones(1), place, jnp.exp(-((place[None] - jnp.array(BUMPS)[:, None]) ** 2) / 4).ravel()]
        )
