import numpy as np
import pandas as pd
import pytest

from jaxtpc import InputError
from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.inputs.study import process_of, study_of
from jaxtpc.unfolding.inputs.variations import Variation, varied_study
from jaxtpc.unfolding.samples import Events, events_of

FAKE = np.arange(100) < 10


def read(tmp_path, mc, variations=None, **options):
    table = pd.DataFrame({"gen_x": np.arange(100.0), "sim_x": np.arange(100.0), "passes_gen": ~FAKE}).assign(**mc)
    table.to_parquet(path := tmp_path / "events.parquet")
    return read_study(Sources([path], [path], variations=variations or {}), **options)


@pytest.mark.parametrize("unread", [1, 0, -999, np.nan])
def test_a_failed_levels_weight_is_never_read_nor_the_datas_particle_level(tmp_path, unread):
    weights = {"gen_weight": np.where(FAKE, unread, 1), "sim_weight": 0.8, "cross_section": 98}
    study, _ = read(tmp_path, weights, {"same": "gen_weight"})
    for each in (study, study.variations["same"]):
        np.testing.assert_allclose([each.mc.sim.weights, each.mc.gen.weights], [np.full(100, 0.8), ~FAKE])


def test_a_shared_weight_varies_for_the_fakes_too_and_is_not_kept_as_a_variation(tmp_path):
    study, copies = read(tmp_path, {"weight": 2, "weight_up": 3}, {"up": "weight_up"}, keep=["weight_up"])
    assert (study.variations["up"].mc.sim.weights == 3).all() and list(copies) == ["input_weight_up"]


def test_the_data_ignore_gen_weight_and_flags_may_be_text(tmp_path):
    study, _ = read(tmp_path, {"gen_weight": 5, "passes_gen": "TRUE"})
    assert (study.data.weights == 1).all() and (study.mc.sim.weights == 5).all()


def test_each_level_finds_its_own_columns_in_either_table():
    sim, gen = process_of({"x": np.arange(100), "passes_gen": ~FAKE}, {"x": np.arange(100), "weight": np.full(100, 2)})
    assert sim.names == gen.names == ("x",) and (sim.weights == 2).all() and (gen.passes == ~FAKE).all()


def test_the_order_of_a_files_columns_changes_no_sample(tmp_path):
    table = pd.DataFrame(
        {f"{level}_{name}": np.arange(30.0) * i for i, name in enumerate("bca") for level in ("sim", "gen")}
    )
    table.to_csv(first := tmp_path / "first.csv")
    table[table.columns[::-1]].to_csv(second := tmp_path / "second.csv")
    one, other = (read_study(Sources([path], [path]))[0] for path in (first, second))
    for a, b in zip([one.data, *one.mc], [other.data, *other.mc], strict=True):
        assert a.names == b.names == ("a", "b", "c") and (a.features == b.features).all()


def test_a_level_keeps_its_own_weights_in_another_spelling():
    sim, gen = {"a": [1.0, 2.0], "Weight": [1.0, 2.0]}, {"a": [1.0, 2.0], "weight": [3.0, 4.0]}
    assert list(events_of(sim, "sim", gen).weights) == [1, 2] and list(events_of(gen, "gen", sim).weights) == [3, 4]


@pytest.mark.parametrize("name", ["weight_pileup", "wt", "gen_mcweight"])
def test_a_column_that_may_be_a_weight_is_refused(name):
    with pytest.raises(InputError, match=name):
        events_of({"a": [1.0, 2.0], name: [1.0, 2.0]}, "gen")


def test_an_event_that_a_variation_lifts_over_the_cut_has_weight():
    gen, blur = np.random.default_rng(0).normal(size=(2, 2000))
    sim = gen + 0.3 * blur
    mc = process_of(Events(sim, passes=sim > 1), Events(gen, passes=gen > 1))
    varied = varied_study(study_of(sim[sim > 1], mc, None), mc, Variation(sim=Events(1.1 * sim, passes=1.1 * sim > 1)))
    assert np.count_nonzero(varied.mc.sim.weights) == (1.1 * sim > 1).sum()
