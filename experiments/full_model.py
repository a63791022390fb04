"""What Secs. 4.2 and 4.3 of arXiv:1810.09930 share: BOLFI on the waveform simulator, beside TPF and the network."""

import argparse
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import jaxtpc
from experiments.paper import EXAMPLE, side_by_side
from jaxtpc import Detector, Posterior
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.inference.evidence import Evidence
from jaxtpc.io.tables import read_table

type Events = dict[str, np.ndarray]


def samples(given: argparse.Namespace) -> dict[int, Events]:
    """The events of each charge: from the files, or simulated with 25 and 10 electrons."""
    found = [read_table(path) for path in given.files] or [
        uniform_source(charge, given.detector, given.events, (charge, charge), simulator="waveforms")
        for charge in (25, 10)
    ]
    if any(np.ptp(events["electrons"]) for events in found):
        raise SystemExit("the events of each file must have one charge")
    fields = "area_per_channel", "x", "y", "electrons"
    return {int(each["electrons"][0]): {name: each[name][: given.events] for name in fields} for each in found}


def results(
    detector: Detector, events: Mapping[int, Events], analyses: Mapping[str, dict], fixed_charge: bool
) -> dict[int, dict[str, pd.DataFrame]]:
    """Each method's table for each charge. As in the paper, TPF and NN give the S2's position."""

    def run(method: str, **options: Any) -> dict[int, pd.DataFrame]:
        return {
            charge: jaxtpc.reconstruct(some, detector, method, electrons=charge if fixed_charge else None, **options)
            for charge, some in events.items()
        }

    def raw(method: str) -> dict[int, pd.DataFrame]:
        return {charge: table.assign(x=table.x_s2, y=table.y_s2) for charge, table in run(method).items()}

    calls = {name: partial(run, "bolfi", simulator="waveforms", **options) for name, options in analyses.items()}
    found = side_by_side(calls | {"TPF": partial(raw, "tpf"), "NN": partial(raw, "nn")})
    return {charge: {name: tables[charge] for name, tables in found.items()} for charge in events}


def distances(tables: Mapping[str, pd.DataFrame], events: Events, columns: list[str]) -> pd.DataFrame:
    """Eqs. 3.6 and 3.7: each method's distance from the truth, in these columns."""
    truth = np.column_stack([events[name] for name in columns])
    return pd.DataFrame({name: np.linalg.norm(table[columns] - truth, axis=1) for name, table in tables.items()})


def radius_of(events: Events) -> pd.Series:
    return pd.Series(np.hypot(events["x"], events["y"]))


def example(detector: Detector, **options: Any) -> Posterior:
    """BOLFI's posterior of the paper's example."""
    event = jaxtpc.simulate_waveforms(jax.random.key(0), detector, *EXAMPLE, 25, per_tube=False)
    return jaxtpc.event_posteriors(event["area_per_channel"], detector, "bolfi", simulator="waveforms", **options)[0]


def draw_discrepancies(panels: list[Axes], evidence: Evidence) -> None:
    """The top of Fig. 5, and Fig. 8."""
    for axes, values, label, truth in zip(
        panels, evidence.theta.T, ["x (cm)", "y (cm)", "electrons"], [*EXAMPLE, 25], strict=False
    ):
        axes.plot(values, np.log(evidence.discrepancy), ".", markersize=4)
        axes.axvline(truth, color="crimson", lw=1)
        axes.set(xlabel=label, ylabel="log discrepancy")
