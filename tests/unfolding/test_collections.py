"""Several collections of particles, and categories given as text."""

import awkward as ak
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxtpc import Events, InputError, Particles, Unfolding, omnifold
from jaxtpc.unfolding.inputs.encoding import Encoding
from jaxtpc.unfolding.inputs.files import Sources, read_study
from jaxtpc.unfolding.inputs.study import process_of, study_of
from jaxtpc.unfolding.samples import sample_of

JETS, MUONS = [[[30.0, 1.0], [20.0, -1.0]], [], [[5.0, 0.5]]], [[], [[7.0, 0.0, 1.0]], [[8.0, 2.0, -1.0]]]


def test_every_form_of_collections_gives_the_same_sample():
    padded = ak.to_numpy(ak.fill_none(ak.pad_none(ak.Array(JETS), 3), [0.0, 0.0], axis=1))
    records = ak.zip({"eta": ak.Array(JETS)[..., 1], "pt": ak.Array(JETS)[..., 0]})
    for given in (
        {"muons": MUONS, "jets": JETS, "met": [1, 2, 3]},
        pd.DataFrame({"jets": JETS, "muons": MUONS, "met": [1, 2, 3]}),
        ({"jets": padded, "muons": Particles(MUONS[1] + MUONS[2], [0, 1, 1])}, np.arange(1, 4)),
        ak.Array({"jets": records, "muons": MUONS, "met": [1, 2, 3]}),
        {"jets": records.tolist(), "muons": [list(map(tuple, row)) for row in MUONS], "met": [1, 2, 3]},
        (jnp.array(padded), MUONS, {"met": [1, 2, 3]}),
    ):
        sample = sample_of(given)
        jets, muons = sample.collections.values()
        assert (jets.values.tolist(), jets.counts.tolist()) == (JETS[0] + JETS[2], [2, 0, 1])
        assert (muons.values.tolist(), sample.features.ravel().tolist()) == (MUONS[1] + MUONS[2], [1, 2, 3])
    inputs = Encoding.learn(sample)(sample)
    assert inputs.counts.tolist() == [2, 1, 2] and inputs.particles[:, -1].tolist() == [0, 0, 1, 0, 1]
    with pytest.raises(InputError, match="data: has no collection 'muons'"):
        study_of({"jets": JETS}, process_of(*[{"jets": JETS, "muons": MUONS}] * 2))


def test_text_becomes_the_simulations_categories():
    sim = Events({"channel": ["mumu", "ee", "junk"], "pt": ["1", "2", "3"]}, passes=[True, True, False])
    mc = process_of(sim, np.arange(3))
    study = study_of(pd.DataFrame({"pt": [5, 6], "channel": pd.Categorical(["ee", "ee"])}), mc)
    assert mc.sim.names == ("channel=ee", "channel=mumu", "pt") and study.data.features[0].tolist() == [1, 0, 5]
    with pytest.raises(InputError, match="'tautau'"):
        study_of({"channel": ["tautau"], "pt": [1]}, mc)


def test_files_hold_collections_and_categories(tmp_path):
    records = [[{"pt": pt, "eta": eta, "kind": "b" if eta > 0 else "c"} for pt, eta in jets] for jets in JETS]
    fields = {"jets": records, "muons": MUONS, "channel": ["ee", "ee", "mumu"]}
    pd.DataFrame(fields).to_parquet(data := tmp_path / "data.parquet")
    both = {f"{level}_{name}": each for name, each in fields.items() for level in ("sim", "gen")}
    pd.DataFrame(both).to_parquet(mc := tmp_path / "mc.parquet")
    study, _ = read_study(Sources([data], [mc, mc]), with_particles=True)
    for sample in (study.data, *study.mc):
        jets, muons = sample.collections["jets"].values, sample.collections["muons"].values
        assert jets[:3, :2].tolist() == JETS[0] + JETS[2] and muons[:2].tolist() == MUONS[1] + MUONS[2]
        assert jets[0, 2] == jets[2, 2] != jets[1, 2] and sample.column("channel=mumu")[:3].tolist() == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["jets", "muons"])
def test_data_that_differ_in_either_collection_are_recovered(changed, tmp_path):
    random = np.random.default_rng(1)

    def events(scale):
        counts = dict(zip(("jets", "muons"), random.integers(1, 4, (2, 5000)), strict=True))
        sizes = {name: [scale if name == changed else 1, 1] for name in counts}
        return {name: Particles(random.exponential(sizes[name], (n.sum(), 2)), n) for name, n in counts.items()}

    mc = events(1.0)
    omnifold(0, events(1.3), mc, mc).save(tmp_path / "result.npz")
    result = Unfolding.load(tmp_path / "result.npz")
    for name, each in mc.items():
        mean = np.average(each.values[:, 0], weights=result.weights[each.event])
        assert mean == pytest.approx(1.3 if name == changed else 1, abs=0.06)
    np.testing.assert_allclose(result.reweight(mc), result.weights, rtol=1e-3)
