"""Whether an event is like the training events of about its size."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

BIN = 0.25  # in the logarithm of the area
FEWEST = 20  # events in a bin
RAREST = 1e-3  # the share of a bin's events beyond each end, to which a margin is added
MARGIN = 0.15  # of the range between the ends


class Envelope(NamedTuple):
    """Each feature's `low` and `high` limit in bins of the first feature, from `start`. A bin with too few events
    allows nothing.

    >>> features = np.random.default_rng(0).normal([[1.1, 0], [3.1, 9]], [0.01, 1], (500, 2, 2)).reshape(-1, 2)
    >>> [bool(Envelope.of(features).holds(np.array(each))) for each in ([1.1, 1], [1.1, 9], [2.0, 1], [3.1, 9])]
    [True, False, False, True]
    """

    start: Float[Array, ""]
    low: Float[Array, "bins features"]
    high: Float[Array, "bins features"]

    @staticmethod
    def of(features: np.ndarray) -> "Envelope":
        start = features[:, 0].min() - BIN
        bins = (features[:, 0] - start) // BIN
        low, high = np.full((2, int(bins.max()) + 2, features.shape[1]), np.nan, np.float32)
        for index in np.flatnonzero(np.bincount(bins.astype(int)) >= FEWEST):
            least, most = np.quantile(features[abs(bins - index) <= 1], [RAREST, 1 - RAREST], axis=0)
            margin = MARGIN * (most - least) + 1e-4
            low[index], high[index] = least - margin, most + margin
        return Envelope(start, low, high)  # type: ignore[arg-type]

    def holds(self, features: Float[Array, " features"]) -> Array:
        index = jnp.clip((features[0] - self.start) // BIN, 0, len(self.low) - 1).astype(int)
        return ((jnp.asarray(self.low)[index] <= features) & (features <= jnp.asarray(self.high)[index])).all()
