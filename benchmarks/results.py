"""The JSON file: for each part, its rows and the machine that measured them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

type Results = dict[str, dict[str, Any]]


def load(paths: Iterable[Path]) -> Results:
    """A part in several files comes from the last."""
    return {name: part for path in paths for name, part in json.loads(path.read_text()).items()}


def save(path: Path, parts: Results) -> None:
    """Replace these parts, and keep the file's others."""
    merged, draft = load([path] if path.exists() else []) | parts, path.with_name(f".{path.name}.draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.write_text(json.dumps(merged, indent=1, ensure_ascii=False, default=float) + "\n")
    draft.replace(path)
