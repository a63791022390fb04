"""BOLFI in (x, y, e) on full waveforms, as in arXiv:1810.09930, Sec. 4.3: Figs. 8 to 10 and Table 4.

python -m experiments.charge [FILE_25 FILE_10] [--detector D] [--quick | --full | --events N]
"""

import pandas as pd
from matplotlib.figure import Figure

from experiments.full_model import distances, draw_discrepancies, example, radius_of, results, samples
from experiments.paper import against, errors_figure, parse, save
from jaxtpc import Detector

ANALYSES = {
    "BOLFI, log-normal": {"preset": "paper"},
    "BOLFI, Poisson": {"preset": "paper", "charge_prior": "poisson"},
    "BOLFI, default": {},
}
# Eq. 3.7 adds centimetres to electrons, so its two parts are given too.
MEASURES = {"x, y, e": ["x", "y", "electrons"], "x, y": ["x", "y"], "e": ["electrons"]}


def discrepancies_figure(detector: Detector) -> Figure:
    """Fig. 8."""
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    draw_discrepancies(figure.subplots(1, 3), example(detector, preset="paper").evidence)
    return figure


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    given = parse(__doc__, full=1000, usual=64, arguments=arguments)
    detector, events = given.detector, samples(given)
    found = results(detector, events, dict(list(ANALYSES.items())[: 1 if given.quick else None]), fixed_charge=False)
    figures, tests = {8: discrepancies_figure(detector)}, {}
    for number, (charge, some) in enumerate(events.items(), 9):
        errors = {measure: distances(found[charge], some, columns) for measure, columns in MEASURES.items()}
        figures[number] = errors_figure(errors["x, y, e"], radius_of(some), detector, "distance in (x, y, e)")
        tests |= {
            (measure, charge): against(each, "TPF", radius_of(some), detector) for measure, each in errors.items()
        }
    table = pd.concat(tests, names=["distance in", "electrons"])
    save(given.output, figures, {"table-4": table})
    return table


if __name__ == "__main__":
    main()
