import re
import runpy
import shlex
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import jaxtpc
from jaxtpc.cli import main
from jaxtpc.detector.sources import uniform_source

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def blocks(page, language):
    return [text for kind, text in BLOCK.findall((ROOT / page).read_text()) if kind == language]


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Run a page's Python, and perhaps its commands, in order and in an empty folder. Give the names that it made."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")

    def run(page, commands=False):
        names = {}
        for language, text in BLOCK.findall((ROOT / page).read_text()):
            if language == "python":
                exec(text, names)
            for line in text.splitlines() if commands and language == "sh" else ():
                with pytest.raises(SystemExit, match="0"):
                    main(shlex.split(line)[1:])
        names["printed"] = capsys.readouterr().out
        assert re.search(r"\d\.\d", names["printed"]) and "nan" not in names["printed"].lower()
        return names

    return run


@pytest.mark.parametrize("name", ["detector", "measurement", "signals"])
def test_the_examples_run_and_print_numbers(name, follow):
    follow(f"docs/{name}.md")


@pytest.mark.parametrize("page", ["README.md", "docs/from-omnifold.md"])
def test_the_shifted_normal_is_unfolded(page, follow):
    names = follow(page)
    np.testing.assert_allclose(np.average(names["gen"], axis=0, weights=names["result"].weights), 0.3, atol=0.06)


@pytest.mark.parametrize("name", ["inference", "from-elfi"])
def test_inference_finds_the_mean_of_the_draws(name, follow):
    names = follow(f"docs/{name}.md")
    assert abs(names["posterior"].mean()[0] - names["observed"].mean()) < 0.1


def test_the_reconstruction_tutorial(follow, capsys):
    names = follow("docs/tutorial-reconstruction.md", commands=True)
    assert 0.35 < names["error"].mean() < 0.45 and Path("errors.png").exists()
    assert names["again"].x_sd[0] > names["table"].x_sd[0]
    exec(blocks("docs/files.md", "python")[0], {})
    assert "'method': 'likelihood'" in capsys.readouterr().out


def test_the_unfolding_tutorial(follow):
    names = follow("docs/tutorial-unfolding.md", commands=True)
    truth, prior = (np.histogram(jets.pt2 / jets.pt1, names["bins"])[0] for jets in (names["truth"], names["gen"]))
    assert abs(names["balance"].values - truth).sum() < abs(prior - truth).sum() / 3 and Path("balance.png").exists()
    np.testing.assert_allclose(follow("docs/unfolding.md")["result"].weights, names["weights"].weight, rtol=1e-4)


def test_the_chamber_is_calibrated_from_its_drawing(follow, errors, coverage):
    texts = blocks("docs/chamber.md", "csv") + blocks("docs/chamber.md", "toml")
    for name, text in zip(["tubes.csv", "drawing.toml", "real.toml"], texts, strict=True):
        Path(name).write_text(text)
    follow("docs/chamber.md", commands=True)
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


def test_the_api_reference_is_that_of_the_docstrings():
    for name in jaxtpc.__all__:
        docstring = getattr(jaxtpc, name).__doc__
        assert docstring and not docstring.startswith(f"{name}("), name  # as a dataclass writes for itself
    built = runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == built, "run python docs/build_api.py"


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_every_page_is_linked():
    broken, reached = [], set()
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = (page.parent / path).resolve() if path else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
    assert {*ROOT.glob("docs/*.md"), *ROOT.glob("docs/figures/*")} <= reached


def test_the_architecture_names_files_that_exist():
    for path in re.findall(r"`([\w/]+\.py)`", prose(ROOT / "docs/architecture.md")):
        assert (ROOT / "jaxtpc" / path).exists() or (ROOT / path).exists(), path
