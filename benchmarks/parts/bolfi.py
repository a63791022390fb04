"""`bolfi` and `abc` on pax's events, on as many as take about 20 s at most. ELFI gets the first event."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.environments import peer
from benchmarks.inputs.events import ELECTRONS, pax_detector, pax_events, top_array
from benchmarks.processes import isolated
from benchmarks.reconstructing import Case, both_ways, in_python
from benchmarks.rows import Row

ELFI = "ELFI's BOLFI"
GIVEN = {"method": "bolfi", "electrons": ELECTRONS}
VARIANTS = [
    ("`bolfi`, charge inferred", 200, {"method": "bolfi"}),
    ("`bolfi --preset paper`", 6, GIVEN | {"preset": "paper"}),
    ("`bolfi --simulator waveforms`", 40, GIVEN | {"simulator": "waveforms"}),
]


def elfi(bench: Bench) -> Row:
    events = pax_events(bench)
    inputs = top_array(bench) | {"area": events["area_per_channel"][0], "electrons": ELECTRONS}
    inputs |= {"simulations": bench.pick(300, 55), "samples": bench.pick(1000, 100)}
    return peer(bench, ELFI, "elfi_bolfi", inputs, lambda _: {"events": 1})


def rows(bench: Bench) -> Iterator[Row]:
    yield elfi(bench)
    case = Case("`bolfi`", pax_detector(bench), pax_events(bench), bench.pick((1, 1000), (1,)), GIVEN, ELFI)
    yield from both_ways(bench, case)
    for label, size, options in bench.pick(VARIANTS, VARIANTS[:1]):
        yield from isolated(bench, in_python, replace(case, label=label, sizes=(bench.pick(size, 1),), options=options))
    abc = replace(case, label="`abc`", sizes=bench.pick((1, 96), (1,)), options=GIVEN | {"method": "abc"})
    yield from both_ways(bench, abc)
