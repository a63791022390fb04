"""A part's results as a Markdown table."""

from collections.abc import Iterable, Sequence
from typing import Any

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
    machine, times = part["machine"], {row["name"]: time_each(row) for row in part["rows"]}
    rows = [
        _cells(row, times, machine["throughput"], "Wall time" if part["wall"] else "CPU time") for row in part["rows"]
    ]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    caption = f"{machine['device']}, jax {machine['versions']['jax']}."
    if "Of peak" in columns:
        caption += f" The peak is {rounded(machine['throughput'] / 1e9)} GFLOP/s."
    if part["quick"]:
        caption += " A quick run: it shows only that the cases work."
    return f"{markdown(columns, ([row[name] for name in columns] for row in rows))}\n\n{caption}"


def markdown(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(cells) + " |" for cells in [columns, *rows])
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def time_each(row: dict[str, Any]) -> float | None:
    seconds = row["cost"]["seconds"]
    return seconds and seconds / (row["events"] or 1)


def accuracy_of(row: dict[str, Any]) -> str:
    scores = [ACCURACY[kind].format(value) for kind, value in row["accuracy"].items()]
    return ", ".join(filter(None, [*scores, row["fault"].replace("|", "/")]))


def _cells(row: dict[str, Any], times: dict[str, float | None], throughput: float, clock: str) -> dict[str, str]:
    cost, each, other = row["cost"], time_each(row), times.get(row["versus"])
    name = f"**{row['name']}**" if row["peer"] else row["name"]
    return {
        "": f"{name} ({row['version']})" if row["version"] else name,
        "Events": f"{row['events']:,}" if row["events"] else "",
        clock: duration(cost["seconds"]),
        "An event": duration(each) if row["events"] else "",
        "Times faster": rounded(other / each) if other and each else "",
        "Accuracy": accuracy_of(row),
        "First run": duration(cost["first"]),
        "Compiling": duration(cost["compiling"]),
        "Memory": f"{cost['memory'] / 1e9:.1f} GB" if cost["memory"] else "",
        "Of peak": f"{row['flops'] / cost['seconds'] / throughput:.0%}" if row["flops"] else "",
    }
