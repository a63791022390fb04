import re
from dataclasses import asdict

import numpy as np
import pytest

from benchmarks import environments, results, tables
from benchmarks.__main__ import PAGE
from benchmarks.bench import Bench, Failure
from benchmarks.clock import covered
from benchmarks.parts import PARTS
from benchmarks.parts.accelerator import checked
from benchmarks.rows import Cost, Row

MACHINE = {"device": "A CPU", "throughput": 1e11, "versions": {"jax": "1.0"}}


def part(*rows):
    return {"machine": MACHINE, "quick": False, "wall": False, "rows": list(map(asdict, rows))}


def test_a_table_compares_times_an_event_and_drops_empty_columns():
    theirs = Row("Peer", Cost(2.0), events=10, peer=True, version="0.1")
    ours = Row("Ours", Cost(0.1), 1000, {"error": 0.5, "coverage": 0.95}, versus="Peer", flops=5e9)
    assert tables.table(part(theirs, ours)).splitlines() == [
        "|  | Events | CPU time | An event | Times faster | Accuracy | Of peak |",
        "|---|---|---|---|---|---|---|",
        "| **Peer** (0.1) | 10 | 2 s | 200 ms |  |  |  |",
        "| Ours | 1,000 | 100 ms | 100 µs | 2,000 | 0.500 cm, covers 95.0% | 50% |",
        "",
        "A CPU, jax 1.0. The peak is 100 GFLOP/s.",
    ]


def test_saving_replaces_only_the_parts_that_ran(tmp_path):
    path = tmp_path / "new" / "results.json"
    results.save(path, {"a": {"took": 1}, "b": {"took": 2}})
    results.save(path, {"b": {"took": np.float32(3)}})
    assert results.load([path]) == {"a": {"took": 1}, "b": {"took": 3}}


def test_tables_replace_only_what_is_between_their_markers():
    page = "Before\n<!-- benchmarks: a -->\nstale\n<!-- end -->\n<!-- benchmarks: b -->\nkept\n<!-- end -->\n"
    found = {"a": part(Row("Case", Cost(1.0)))}
    written = tables.with_tables(page, found)
    assert written == page.replace("stale", tables.table(found["a"])) == tables.with_tables(written, found)
    with pytest.raises(ValueError, match="benchmarks: c"):
        tables.with_tables(page, {"c": found["a"]})


def test_the_page_has_a_place_for_every_part():
    assert sorted(re.findall(r"<!-- benchmarks: (\w+) -->", PAGE.read_text())) == sorted(PARTS)


def test_a_peer_that_cannot_be_installed_gets_a_row_that_says_so(tmp_path, monkeypatch):
    def refuse(line, **options):
        raise Failure("No matching distribution")

    monkeypatch.setattr(environments, "output_of", refuse)
    theirs = environments.peer(Bench(None, tmp_path, tmp_path, (0,)), "Peer", "sbi_npe", {}, dict)
    table = tables.table(part(theirs, Row("Ours", Cost(1.0), versus="Peer")))
    assert "did not run: No matching distribution" in table and "Times faster" not in table


@pytest.mark.parametrize(("coverage", "fails"), [(0.95, False), (0.915, False), (0.90, True), (np.nan, True)])
def test_the_accelerator_check_allows_two_standard_errors(coverage, fails):
    assert bool(checked(Row("Case"), {"coverage": (coverage, 0.01, (0.93, 0.97))}).fault) == fails


def test_nested_traces_count_once():
    assert covered([(1, 2), (0, 3), (5, 6)]) == 4
