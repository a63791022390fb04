"""Normal priors whose widths the events choose, by the marginal likelihood (MacKay, Neural Comput. 4, 415)."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

PINNED = 1e-7
FASTEST_CHANGE = 3.0  # of a width, in one update


class Prior(NamedTuple):
    """Each parameter has the standard deviation `size` times the width of its `group`. A width stays between its
    `least` and its `most`."""

    group: np.ndarray
    size: np.ndarray
    widths: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @staticmethod
    def of(*groups: tuple[np.ndarray, float, float, float]) -> "Prior":
        """From each group's sizes, and its first, least and greatest width."""
        sizes, *widths = zip(*groups, strict=True)
        return Prior(np.repeat(range(len(sizes)), list(map(len, sizes))), np.concatenate(sizes), *np.array(widths))

    @property
    def precision(self) -> np.ndarray:
        return (self.widths[self.group] * self.size) ** -2.0

    def pinned(self, groups: list[int]) -> "Prior":
        """With these groups held at 0."""
        held = np.isin(np.arange(len(self.widths)), groups)
        return Prior(self.group, self.size, *(np.where(held, PINNED, each) for each in self[2:]))

    def updated(self, parameters: np.ndarray, variances: np.ndarray) -> "Prior":
        """A group's variance is the sum of its squared parameters over the number of them that the data determine.

        >>> prior = Prior.of((np.ones(2), 1.0, 0.1, 10.0))
        >>> prior.updated(np.array([2.0, -2.0]), np.zeros(2)).widths
        array([2.])
        """
        determined = np.bincount(self.group, 1 - self.precision * variances)
        found = np.sqrt(np.bincount(self.group, (parameters / self.size) ** 2) / np.maximum(determined, 1e-3))
        found = np.where(
            determined > 1e-3, found.clip(self.widths / FASTEST_CHANGE, self.widths * FASTEST_CHANGE), self.widths
        )
        return self._replace(widths=found.clip(self.least, self.most))


def covariance_of(information: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The posterior's, in the Laplace approximation."""
    scale = (np.diag(information).clip(0) + precision) ** -0.5
    scaled = (information + np.diag(precision)) * np.outer(scale, scale)
    return linalg.inv(scaled, assume_a="pos", check_finite=False) * np.outer(scale, scale)
