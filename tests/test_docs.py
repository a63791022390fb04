import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtpc.cli import main

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/detector.md",
        *(f"docs/{name}.md" for name in ("inference", "unfolding", "measurement", "signals")),
    ],
)
def test_the_examples_run_and_print_numbers(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed) and "nan" not in printed.lower()


def test_the_readmes_commands_make_the_file_that_the_manual_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line in blocks("README.md", "sh")[1].splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    exec(blocks("docs/files.md", "python")[0], {})
    assert "'method': 'likelihood'" in capsys.readouterr().out


def test_the_chamber_is_calibrated_from_its_drawing(tmp_path, monkeypatch, errors, coverage):
    monkeypatch.chdir(tmp_path)
    texts = blocks("docs/chamber.md", "csv") + blocks("docs/chamber.md", "toml")
    for name, text in zip(["tubes.csv", "drawing.toml", "real.toml"], texts, strict=True):
        Path(name).write_text(text)
    for line in "".join(blocks("docs/chamber.md", "sh")).splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    events, before, after = np.load("events.npz"), pd.read_csv("before.csv"), pd.read_csv("after.csv")
    assert errors(after.x, after.y, events).mean() < errors(before.x, before.y, events).mean() / 3
    for name in ("x", "y", "electrons"):
        assert 0.92 < coverage(after, events, name) < 0.98, name
    factors = pd.read_csv("chamber/residuals.csv").factor / [1.0, 0.7, 1.3, 0.9, 1.2, 0.8, 1.1]
    assert factors.std() < 0.02 and b"/Count 3" in Path("chamber/report.pdf").read_bytes()
