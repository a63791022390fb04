"""The table of docs/speed.md, made from the results that docs/speed.json keeps."""

import re
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.catalogue import HEADLINE
from benchmarks.tables import accuracy_of, duration, markdown, rounded, time_each

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
COLUMNS = "Case", "Time", "Accuracy", "Compared with", "Its time", "Its accuracy", "Ratio"


def update(page: Path, found: results.Results) -> None:
    """Replace the lines of the parts that were measured in full. The others keep their last results."""
    record, text = page.with_suffix(".json"), page.read_text()
    results.save(record, {name: part for name, part in found.items() if name in HEADLINE and _is_whole(part)})
    kept = results.load([record])
    parts = [kept[name] for name in HEADLINE if name in kept]
    machines = {f"{each['machine']['device']}, with jax {each['machine']['versions']['jax']}" for each in parts}
    table = markdown(COLUMNS, [_line(part["rows"]) for part in parts])
    caption = f"Measured on {'; and on '.join(sorted(machines))}." if machines else "Nothing has been measured."
    start, end = re.search(r"<!-- benchmarks -->\n(.*?)<!-- end -->", text, re.DOTALL).span(1)
    page.write_text(f"{text[:start]}{table}\n\n{caption}\n{text[end:]}")


def _is_whole(part: dict[str, Any]) -> bool:
    return not part["quick"] and not any(row["fault"] for row in part["rows"])


def _line(rows: list[dict[str, Any]]) -> list[str]:
    """A row that is compared with nothing shows its memory."""
    ours, theirs = rows[-1], rows[0]
    if ours is theirs:
        memory = f"{duration(time_each(ours))}, in {ours['cost']['memory'] / 1e9:.1f} GB"
        return [ours["name"], memory, accuracy_of(ours), *[""] * 4]
    ratio = time_each(theirs) / time_each(ours)
    cells = [cell for row in (ours, theirs) for cell in (row["name"], duration(time_each(row)), accuracy_of(row))]
    return [*cells, f"{rounded(ratio)} x faster" if ratio >= 1 else f"{rounded(1 / ratio)} x slower"]
