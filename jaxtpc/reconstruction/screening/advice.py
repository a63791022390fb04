"""What to check when most of a file does not fit the detector."""

import numpy as np
import pandas as pd

MISFITS = {
    "does not fit one S2": (
        "do not fit one S2 in this detector. Check --detector, the order of the channels, and that the events are "
        "single S2s, with their areas in pe."
    ),
    "does not fit two S2s": "fit neither one S2 nor two in this detector. Check --detector and the channels' order.",
    "absurd tube": "have a tube with an absurd area. Check the gains, and name a broken tube in --dead.",
    "saturated": "saturate their tubes. Check that the areas are in pe, or calibrate with a source as bright.",
}
POOR_P_VALUE = 1e-3
ROUGH = (
    "fit the detector only roughly, so their intervals were widened. Check --detector and --dead; "
    "`jaxtpc calibrate` would narrow them."
)
MANY_PAIRS = 0.15  # of the events: three times the share that single scatters give
PAIRS = (
    "look double. A light map that is a few percent off does that too, so check on a source of single scatters, and "
    "use `jaxtpc calibrate` if they look double as well."
)


def advice(table: pd.DataFrame) -> str | None:
    """For a table of `reconstruct`, if most of its events with any light misfit.

    >>> advice(pd.DataFrame({"status": ["absurd tube", "absurd tube", "ok", "empty"]}))[:40]
    '67% of the events have a tube with an ab'
    """
    counts = table.status.value_counts().reindex(["ok", *MISFITS], fill_value=0)
    if (misfits := counts[list(MISFITS)]).sum() > counts["ok"]:
        return f"{misfits.max() / counts.sum():.0%} of the events {MISFITS[misfits.idxmax()]}"
    is_single = table.get("electrons_2", 0) == 0
    if (poor := np.sum(is_single & (table.get("p_value", np.ones(1)) < POOR_P_VALUE))) > counts.sum() / 2:
        return f"{poor / counts.sum():.0%} of the events {ROUGH}"
    if (pairs := np.sum(table.get("electrons_2", 0) > 0)) > MANY_PAIRS * counts.sum():
        return f"{pairs / counts.sum():.0%} of the events {PAIRS}"
    return None
