import doctest
import inspect
import re
import runpy
import shlex
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest

import jaxtpc
from jaxtpc.cli import main
from jaxtpc.cli.calibrate import MARKS
from tests.reconstruction.test_training import labelled, timed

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

    def run(page, commands=False, until="\0"):
        names = {}
        for language, text in BLOCK.findall((ROOT / page).read_text().partition(until)[0]):
            if language == "python":
                exec(text, names)
            for line in text.replace("\\\n", "").splitlines() if commands and language == "sh" else ():
                with pytest.raises(SystemExit, match="0"):
                    main(shlex.split(line)[1:])
        names["printed"] = capsys.readouterr().out
        assert re.search(r"\d\.\d", names["printed"]) and "nan" not in names["printed"].lower()
        return names

    return run


@pytest.mark.parametrize("name", [pytest.param("detector", marks=pytest.mark.unoptimised), "measurement"])
def test_the_examples_run_and_print_numbers(name, follow):
    follow(f"docs/{name}.md")


def test_the_published_unfolding_passes_its_checks(follow):
    printed = follow("docs/publishing.md")["printed"]
    assert re.search(r"closure .* True", printed) and "False" not in printed


@pytest.mark.unoptimised  # as are the other tests of training, whose programs it shares
def test_a_network_is_trained_on_labelled_events(follow, lab, lab_file):
    lab_file.rename("drawing.toml")
    np.savez("labelled.npz", **timed(labelled(10_000), lab))
    network = follow("docs/npe.md")["network"]
    assert 0.92 < network.scores.coverage["all"] < 0.98 and repr(jaxtpc.TpcNetwork.load("network.npz")) == repr(network)


@pytest.mark.unoptimised
def test_the_gradients_page_samples_an_event_and_fits_a_detector(follow):
    with jax.numpy_dtype_promotion("standard"):  # as NumPyro needs
        names = follow("docs/gradients.md")
    fitted, x = names["fitted"], names["draws"]["x"]
    assert abs(x.mean() - names["x"][0]) < 3 * x.std() < 1.5
    assert fitted.electron_lifetime == pytest.approx(600e3, rel=0.03)
    assert fitted.pattern.width == pytest.approx(11, rel=0.01)
    assert names["per_100_us"] < 0 and names["blur"](2.0)[1] < 0 < names["blur"](16.0)[1]


def test_an_offered_peak_is_unfolded_at_its_rate(follow):
    names = follow("docs/signals.md")
    result = names["result"]
    assert result.rates.share["peak"] == pytest.approx(0.02, abs=0.01) and result.rates.global_significance["peak"] > 3


def test_the_shifted_normal_is_unfolded(follow):
    names = follow("README.md")
    np.testing.assert_allclose(np.average(names["gen"], axis=0, weights=names["result"].weights), 0.3, atol=0.06)


def test_inference_finds_the_mean_of_the_draws(follow):
    names = follow("docs/inference.md")
    assert abs(names["posterior"].mean()[0] - names["observed"].mean()) < 0.1
    check = names["calibration"]  # of ABC-PMC's posteriors, under `vmap`
    assert check.unanswered == 0 and check.p_values.min() > 0.01 and 0.91 <= check.coverage().mean() <= 0.99


def test_the_reconstruction_tutorial(follow, capsys):
    names = follow("docs/tutorial-reconstruction.md", commands=True, until="## Calibrate")
    assert 0.35 < names["error"].mean(skipna=False) < 0.45 and Path("errors.png").exists()
    assert names["again"].x_sd[0] > names["table"].x_sd[0]
    exec(blocks("docs/files.md", "python")[0], {})
    assert "'method': 'likelihood'" in capsys.readouterr().out


@pytest.mark.slow
def test_the_reconstruction_tutorial_from_calibration_runs_to_a_spectrum(follow):
    Path("real.toml").write_text(*blocks("docs/tutorial-reconstruction.md", "toml"))
    names = follow("docs/tutorial-reconstruction.md", commands=True)
    signal, doubles, wall = np.bincount(names["singles"].index // 2000, minlength=3)
    assert signal > 1300 and doubles < 100 and wall < 10
    assert names["science"].energy[1500:2000].mean() == pytest.approx(9.4, rel=0.02)


def test_the_energy_and_the_leakage_are_those_of_their_examples(follow):
    assert follow("docs/energy.md")["table"].energy.mean() == pytest.approx(9.59, rel=0.015)
    names = follow("docs/fiducial-volume.md")
    assert names["leaked"] > 30 and abs(names["estimate"] - names["leaked"]) < 4 * names["leaked"] ** 0.5


def test_the_unfolding_tutorial(follow):
    names = follow("docs/tutorial-unfolding.md", commands=True)
    truth, prior = (np.histogram(jets.pt2 / jets.pt1, names["bins"])[0] for jets in (names["truth"], names["gen"]))
    assert abs(names["balance"].values - truth).sum() < abs(prior - truth).sum() / 3 and Path("balance.png").exists()
    np.testing.assert_allclose(follow("docs/unfolding.md")["result"].weights, names["weights"].weight, rtol=1e-4)


@pytest.mark.slow
def test_the_measurement_tutorial(follow, zjets):
    Path("zjets").symlink_to(zjets)
    names = follow("docs/tutorial-measurement.md", commands=True)
    assert re.search(r"hidden: multiplicity .* True", names["printed"]) and "False" not in names["printed"]
    assert b"/Count 5" in Path("report.pdf").read_bytes() and "multiplicity" not in names["release"]
    assert names["comparisons"]["A14"].p_value < 1e-3 < 0.05 < names["comparisons"]["4C"].p_value
    assert abs(names["mixture"].values - 1) < 2 * names["mixture"].errors and Path("submission.tar.gz").exists()


def test_the_chamber_is_calibrated_from_its_drawing(follow, errors, coverage):
    texts = blocks("docs/chamber.md", "csv") + blocks("docs/chamber.md", "toml")
    for name, text in zip(["tubes.csv", "drawing.toml", "real.toml"], texts, strict=True):
        Path(name).write_text(text)
    calibration = follow("docs/chamber.md", commands=True)["calibration"]
    np.testing.assert_allclose(calibration.tubes.factor, pd.read_csv("chamber/residuals.csv").factor, rtol=1e-3)
    events, before, after = np.load("events.npz"), pd.read_csv("before.csv"), pd.read_csv("after.csv")
    assert errors(after.x, after.y, events).mean() < errors(before.x, before.y, events).mean() / 3
    for name in ("x", "y", "electrons"):
        assert 0.92 < coverage(after, events, name) < 0.98, name
    factors = pd.read_csv("chamber/residuals.csv").factor / [1.0, 0.7, 1.3, 0.9, 1.2, 0.8, 1.1]
    assert factors.std(skipna=False) < 0.02 and b"/Count 5" in Path("chamber/report.pdf").read_bytes()
    assert all(
        mark.encode() in Path("chamber", name).read_bytes() for name, mark in MARKS.items()
    )  # so it can run again


def test_the_api_reference_is_that_of_the_docstrings():
    for name in jaxtpc.__all__:
        docstring = getattr(jaxtpc, name).__doc__
        assert docstring and not docstring.startswith(f"{name}("), name  # as a dataclass writes for itself
    built = runpy.run_path(str(ROOT / "docs/build_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == built, "run python docs/build_api.py"


def test_every_public_name_has_an_example():
    """In its doctest or in the manual's Python. A class also counts as shown if an example's function returns it."""
    things = {name: getattr(jaxtpc, name) for name in jaxtpc.__all__}
    manual = "".join(text for page in PAGES for text in blocks(page, "python"))
    shown = set(re.findall(r"\bjaxtpc\.(\w+)", manual)) & set(things)
    for name, thing in things.items():
        examples = [each.source for each in doctest.DocTestParser().get_examples(thing.__doc__) if not each.exc_msg]
        shown |= {name} if examples else set()
    returned = {inspect.signature(things[name]).return_annotation for name in shown if inspect.isfunction(things[name])}
    assert not [name for name, thing in things.items() if name not in shown and thing not in returned]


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
