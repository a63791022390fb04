"""The regions of the detector level where the data hold what the Generation does not."""

from itertools import takewhile

import numpy as np
import pandas as pd

from jaxtpc.unfolding.checks.boxes import MOST_CUTS, Box, BoxSearch
from jaxtpc.unfolding.tilt import quadratic_terms, tilted
from jaxtpc.unfolding.weights import effective_events

THIN_RATIO = 5  # of the data to the prior, above which the simulation is thin
FALSE_ALARM = 0.001  # the chance that a search names a box in noise
AFTER_TILT = 0.02  # the level of the search after a tilt, which takes up part of any excess
DEFICIT = 1e-6  # the level of the search for holes: uneven data weights make them commoner than normal theory says
COLUMNS = ["cause", "region", "data", "prior", "reweighted", "effective_events", "significance"]


def excesses(
    search: BoxSearch, features: np.ndarray, observed: np.ndarray, prior: np.ndarray
) -> tuple[list[Box], list[Box]]:
    """Where the data exceed the prior, even after a smooth tilt has given its `features` their means and covariance:
    every candidate, which the fit must allow for, and those that are significant enough to name."""
    if not (first := next(search(observed, [prior] * MOST_CUTS), None)):
        return [], []
    seen, simulated = map(quadratic_terms, np.split(features, [len(observed)]))
    smooth = tilted(simulated, prior, seen.totals(observed) / observed.sum())
    # The tilt flattens the marginals that would lead a greedy search to a faint cluster; the prior does not.
    boxes = list(search(observed, [smooth] * MOST_CUTS)) or search(observed, [prior] * (MOST_CUTS - 1) + [smooth])
    candidates = [box for box in boxes if observed[box.observed].sum() > prior[box.simulated].sum()]
    named = [box for box in candidates if first.is_significant(FALSE_ALARM) and box.is_significant(AFTER_TILT)]
    return candidates, named


def unsupported_regions(
    search: BoxSearch, excesses: list[Box], observed: np.ndarray, prior: np.ndarray, final: np.ndarray
) -> pd.DataFrame:
    """Those `excesses`; boxes where the `observed` weights differ from the simulation's `final` ones; and boxes where
    they far exceed its `prior`, so that the result rests on a few simulated events."""
    # A thin region may stand out in no single feature, so each cut is held against more of the prior than the last.
    rising = [times * prior for times in np.geomspace(1, THIN_RATIO, MOST_CUTS)]

    def named(observed: np.ndarray, expected: list[np.ndarray], level: float = FALSE_ALARM) -> list[Box]:
        return list(takewhile(lambda box: box.is_significant(level), search(observed, expected)))

    deficits = [box._replace(significance=-box.significance) for box in named(-observed, [-final] * MOST_CUTS, DEFICIT)]
    found = {"unmatched": named(observed, [final] * MOST_CUTS) + deficits, "thinly simulated": named(observed, rising)}

    def row(cause: str, box: Box) -> list[str | float]:
        totals = observed[box.observed].sum(), prior[box.simulated].sum(), final[box.simulated].sum()
        return [cause, box.region, *totals, effective_events(final[box.simulated]), box.significance]

    rows = [row(cause, box) for cause, boxes in [*found.items(), ("excess", excesses)] for box in boxes]
    return pd.DataFrame(rows, columns=COLUMNS)
