import shutil
from dataclasses import asdict
from pkgutil import resolve_name

import numpy as np
import pytest

from benchmarks import environments, page, results, tables
from benchmarks.bench import Bench, Failure
from benchmarks.catalogue import PARTS
from benchmarks.clock import covered
from benchmarks.parts.accelerator import checked
from benchmarks.rows import Cost, Row

MACHINE = {"device": "A CPU", "throughput": 1e11, "versions": {"jax": "1.0"}}
QUICK = {"quick": True}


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


def test_a_partial_run_replaces_only_its_own_lines_of_the_page(tmp_path):
    def compared(seconds, **changes):
        return part(Row("Peer", Cost(2.0), 10, peer=True), Row("Ours", Cost(seconds), 10, {"error": 0.5}, **changes))

    (path := tmp_path / "speed.md").write_text("Before\n<!-- benchmarks -->\nstale\n<!-- end -->\nAfter\n")
    page.update(path, {"single": compared(8), "scan": compared(1), "memory": part(Row("Large", Cost(3, memory=2e9)))})
    page.update(path, {"scan": compared(0.5), "single": compared(1, fault="broke"), "memory": compared(1) | QUICK})
    assert path.read_text().splitlines()[4:] == [
        "| Ours | 50 ms | 0.500 cm | Peer | 200 ms |  | 4 x faster |",
        "| Ours | 800 ms | 0.500 cm | Peer | 200 ms |  | 4 x slower |",
        "| Large | 3 s, in 2.0 GB |  |  |  |  |  |",
        "",
        "Measured on A CPU, with jax 1.0.",
        "<!-- end -->",
        "After",
    ]


def test_the_page_shows_what_its_record_holds(tmp_path):
    for each in page.PAGE.parent.glob("speed.*"):
        shutil.copy(each, tmp_path)
    page.update(tmp_path / "speed.md", {})
    assert (tmp_path / "speed.md").read_text() == page.PAGE.read_text()


def test_every_part_has_a_function_of_its_own():
    assert len({resolve_name(f"benchmarks.{each.home}") for each in PARTS.values()}) == len(PARTS)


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
