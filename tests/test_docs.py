import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtpc.cli import main
from jaxtpc.detector.sources import uniform_source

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


def test_the_strax_plugin_places_s2s(xenon1t, tmp_path):
    strax, names = pytest.importorskip("strax"), {}
    exec(blocks("docs/straxen.md", "python")[0], names)
    events, peaks = uniform_source(0, xenon1t, 20, (200, 200)), np.zeros(20, strax.peak_dtype(248))
    peaks["time"], peaks["length"], peaks["dt"], peaks["type"] = 10**6 * np.arange(20), 100, 10, [1, 2] * 10
    peaks["area_per_channel"] = events["area_per_channel"]

    class Peaks(strax.Plugin):
        provides, depends_on, dtype = "peaks", (), peaks.dtype

        def source_finished(self):
            return True

        def is_ready(self, chunk_i):
            return chunk_i == 0

        def compute(self, chunk_i):
            return self.chunk(start=0, end=10**8, data=peaks)

    context = strax.Context([], {"jaxtpc_detector": "xenon1t"}, register=[Peaks, names["PeakPositionsJaxtpc"]])
    found = context.get_array("0", "peak_positions_jaxtpc", progress_bar=False)
    assert (
        np.isnan(found["x_s2"][::2]).all() and (abs(found["x_s2"] - events["x_s2"]) < 4 * found["x_s2_sd"])[1::2].all()
    )

    np.save(tmp_path / "peaks.npy", peaks)
    with pytest.raises(SystemExit, match="0"):
        main(["reconstruct", str(tmp_path / "peaks.npy"), "-o", str(tmp_path / "o.csv")])
    table = pd.read_csv(tmp_path / "o.csv")
    np.testing.assert_allclose(table.x_s2, found["x_s2"], rtol=1e-6)
    assert table.status[0] == "not an S2" and table.time.tolist() == peaks["time"].tolist()
