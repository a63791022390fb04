from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

from experiments import new_physics
from experiments.unfolding import charged_share, nature
from experiments.zjets import Samples, mass_scores
from jaxtpc.unfolding.api import unfold
from jaxtpc.unfolding.inputs.files import Sources, read_study


def test_nature_is_unfolded_from_the_standard_model(zjets):
    before, after, cover = nature(zjets, "mlp", seed=0)
    assert before == pytest.approx(15.5, abs=0.5)  # as published with the data
    assert after <= 0.40 and cover >= 0.88


@pytest.mark.slow
def test_the_pfn_sees_the_charged_share_which_no_observable_holds(zjets):
    before, after, cover = charged_share(zjets, "pfn", seed=0)
    assert after < 0.03 * before and cover >= 0.85


def test_observables_are_computed_where_a_file_lacks_them(zjets, tmp_path):
    stored = zjets / "h125_a1.npz"
    np.savez(
        tmp_path / "bare.npz", **{name: values for name, values in np.load(stored).items() if "observable" not in name}
    )
    given, computed = (read_study(Sources([path], [path]))[0] for path in (stored, tmp_path / "bare.npz"))
    for ours, theirs in zip(*([study.data, study.truth, *study.mc] for study in (computed, given)), strict=True):
        np.testing.assert_allclose(ours.features, theirs.features, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
def test_a_resonance_is_found_where_it_is_offered_and_flagged_where_it_is_not(zjets):
    study = Samples.read(zjets).split(0, 30_000, "h250_a16", 0.085)
    result = unfold(jax.random.key(0), study)
    delta, peak = mass_scores(study, result.weights)
    assert delta < 0.8 and peak == pytest.approx(1, abs=0.1) and result.unsupported.empty
    assert result.rates.global_significance.gt(3).tolist() == [name == "h250_a16" for name in study.signals]

    study = replace(study, signals={})
    result = unfold(jax.random.key(0), study)
    assert mass_scores(study, result.weights)[0] < 10 and result.unsupported.cause.eq("thinly simulated").any()


@pytest.mark.slow
def test_a_faint_resonance_is_named_and_lies_within_the_errors(zjets):
    study = replace(Samples.read(zjets).split(9, 30_000, "h250_a16", 0.01), signals={})
    result = unfold(jax.random.key(0), study)
    found, true = result.histogram(study.mc.gen.column("m_zjet"), [245, 255]), study.truth.column("m_zjet")
    assert abs(found.values[0] - (abs(true - 250) < 5).sum()) < 2.5 * found.errors[0] < 0.5 * found.values[0]
    assert result.unsupported.query("cause == 'excess'").region.str.contains("m_zjet").any()


@pytest.mark.slow
@pytest.mark.parametrize(("study", "figures"), [("resonance", 3), ("exotic", 4)])
def test_the_papers_studies_at_their_quick_size(zjets, tmp_path, study, figures):
    new_physics.main([study, str(zjets), "--quick", "-o", str(tmp_path)])
    table = pd.read_csv(tmp_path / f"{study}-mlp.csv", index_col=[0, 1])
    assert len(list(tmp_path.glob("*.png"))) == figures and table.notna().all(axis=None)
