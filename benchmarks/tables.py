"""A part's results as a Markdown table, and those tables in a page."""

import re
from typing import Any

from benchmarks.results import Results

ACCURACY = {
    "error": "{:.3f} cm",
    "error_ratio": "{:.3f} x `tpf`",
    "coverage": "covers {:.1%}",
    "area_ratio": "{:.3f} x the area",
    "mean_error": "mean off by {:.3f}",
    "c2st": "C2ST {:.3f}",
    "delta": "1000 Δ = {:.2f}",
}


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = next((pair for pair in [(1, "s"), (1e-3, "ms")] if seconds >= pair[0]), (1e-6, "µs"))
    return f"{rounded(seconds / scale)} {unit}"


def table(part: dict[str, Any]) -> str:
    """Peers are in bold, and a column with nothing in it is left out."""
    machine, times = part["machine"], {row["name"]: _each(row) for row in part["rows"]}
    rows = [
        _cells(row, times, machine["throughput"], "Wall time" if part["wall"] else "CPU time") for row in part["rows"]
    ]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    head, *body = ("| " + " | ".join(cells) + " |" for cells in [columns, *([r[c] for c in columns] for r in rows)])
    caption = f"{machine['device']}, jax {machine['versions']['jax']}."
    if "Of peak" in columns:
        caption += f" The peak is {rounded(machine['throughput'] / 1e9)} GFLOP/s."
    if part["quick"]:
        caption += " A quick run: it shows only that the cases work."
    return "\n".join([head, "|---" * len(columns) + "|", *body, "", caption])


def with_tables(page: str, results: Results) -> str:
    """The page with each part's table between its markers. The tables of other parts stay as they are."""
    for name, part in results.items():
        if not (found := re.search(rf"<!-- benchmarks: {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)):
            raise ValueError(f"the page has no marker <!-- benchmarks: {name} -->")
        # A busy moment lowers one measurement of the peak, which would flatter that part.
        machines = (each["machine"] for each in results.values())
        peak = max(each["throughput"] for each in machines if each["device"] == part["machine"]["device"])
        part = part | {"machine": part["machine"] | {"throughput": peak}}
        page = f"{page[: found.start(1)]}{table(part)}\n{page[found.end(1) :]}"
    return page


def _each(row: dict[str, Any]) -> float | None:
    seconds = row["cost"]["seconds"]
    return seconds and seconds / (row["events"] or 1)


def _cells(row: dict[str, Any], times: dict[str, float | None], throughput: float, clock: str) -> dict[str, str]:
    cost, each, other = row["cost"], _each(row), times.get(row["versus"])
    name = f"**{row['name']}**" if row["peer"] else row["name"]
    scores = [ACCURACY[kind].format(value) for kind, value in row["accuracy"].items()]
    return {
        "": f"{name} ({row['version']})" if row["version"] else name,
        "Events": f"{row['events']:,}" if row["events"] else "",
        clock: duration(cost["seconds"]),
        "An event": duration(each) if row["events"] else "",
        "Times faster": rounded(other / each) if other and each else "",
        "Accuracy": ", ".join(filter(None, [*scores, row["fault"].replace("|", "/")])),
        "First run": duration(cost["first"]),
        "Compiling": duration(cost["compiling"]),
        "Memory": f"{cost['memory'] / 1e9:.1f} GB" if cost["memory"] else "",
        "Of peak": f"{row['flops'] / cost['seconds'] / throughput:.0%}" if row["flops"] else "",
    }
