import jax
import numpy as np
import pandas as pd
import pytest

import jaxtpc
from jaxtpc.unfolding.inputs.files import Sources, read_study


@pytest.fixture
def tables(tmp_path):
    random = np.random.default_rng(0)

    def events(mean, count):
        gen = random.normal(mean, 1, (2, count))
        sim = gen + random.normal(0, 0.3, gen.shape)
        return pd.DataFrame({"gen_a": gen[0], "gen_$b_^$": gen[1], "sim_a": sim[0], "sim_$b_^$": sim[1]})

    data, mc = (
        events(0.4, 4000),
        events(0, 5000).assign(event=2**60 + np.arange(5000), weight=random.integers(1, 3, 5000)),
    )
    data.to_parquet(tmp_path / "data.parquet")
    mc[:1000].to_parquet(tmp_path / "mc0.parquet")
    np.savez(tmp_path / "mc1.npz", **mc[1000:][mc.columns[::-1]])
    return data, mc


def test_files_give_the_weights_of_python_whatever_their_form(run, tmp_path, tables):
    data, mc = tables
    code, out, _ = run("unfold --data data.parquet --mc mc0.parquet --mc mc1.npz -o w.parquet --report r.pdf")
    assert code == 0 and "from truth" in out and b"/Count 2" in (tmp_path / "r.pdf").read_bytes()
    written = pd.read_parquet("w.parquet")
    samples = data.filter(like="sim"), mc.filter(like="sim"), mc.filter(like="gen")
    np.testing.assert_array_equal(
        written.weight, jaxtpc.omnifold(jax.random.key(0), *samples, prior_weights=mc.weight).weights
    )
    assert written.event.equals(mc.event) and "The detector level agrees" in out
    assert written.shape[1] <= 100 and (written.dtypes.iloc[2:] == np.float32).all()
    assert (jaxtpc.histogram(written, mc.gen_a, [-1, 0, 1]).errors > 0).all()

    plain = data[["sim_$b_^$", "sim_a"]].rename(columns=lambda name: name[4:].upper()).assign(gen_a=np.nan)
    plain.to_csv("data.csv", sep=";", decimal=",")
    code, out, _ = run("unfold --data data.csv --mc mc0.parquet --mc mc1.npz -o w.csv")
    assert code == 0 and "from truth" not in out
    np.testing.assert_allclose(pd.read_csv("w.csv").weight, written.weight, rtol=1e-4)


def test_a_whole_measurement_in_one_command(run, tmp_path, tables):
    data, mc = tables
    noise = mc[:1000].filter(like="sim").assign(cross_section=0.4)
    pd.concat([data, mc[4600:].assign(weight=1, passes_gen=False)]).fillna({"weight": 1, "passes_gen": True}).to_csv(
        "data.csv"
    )
    noise.to_parquet("noise.parquet")
    seen = np.arange(5000) % 4 > 0
    mc = mc.assign(passes_sim=seen, sim_a=mc.sim_a.where(seen), sim_weight_up=1.25 * mc.weight, prior=mc.weight * 2)
    mc.to_csv("mc.csv")
    options = "--background noise.parquet --luminosity 1000 --variation eff=sim_weight_up --variation Prior=prior"
    code, out, _ = run(f"unfold --data data.csv --mc mc.csv {options} --bootstrap 2 -o w.parquet --report r.pdf")
    written = pd.read_parquet("w.parquet")
    assert code == 0 and "from truth" in out and not list(tmp_path.glob(".w*"))
    assert list(written)[:6] == ["event", "weight", "weight_0", "weight_1", "weight_eff", "weight_Prior"]
    sources = ["statistical", "training", "regularisation", "eff", "Prior"]
    assert list(jaxtpc.histogram(written, mc.gen_a, 3).covariances) == sources
    assert written.weight[seen].sum() == pytest.approx(4400 - 0.4 * 1000)
    assert np.average(mc.gen_a, weights=written.weight) == pytest.approx(0.4, abs=0.1)
    totals = written.filter(like="weight").sum() / written.weight.sum()
    assert totals[["weight_eff", "weight_Prior"]].tolist() == pytest.approx([0.8, 1], abs=0.005)


def test_variations_by_kind_and_a_release(run, tmp_path, tables):
    mc = tables[1].assign(weight_pdf_1=tables[1].weight, weight_pdf_2=tables[1].weight)
    mc.to_parquet("mc.parquet")
    for name, rows in {"top": mc[:1000], "other": mc[1000:2000]}.items():
        rows.filter(like="sim").assign(cross_section=0.2).to_parquet(f"{name}.parquet")
    options = "--background top.parquet --background-error 0.5 --background-variation shape=other.parquet"
    options += " --luminosity 1000 --luminosity-error 0.02 --variation pdf_replica_*=weight_pdf_* --release r.parquet"
    assert run(f"unfold --data data.parquet --mc mc.parquet {options} -o w.parquet")[0] == 0
    released = pd.read_parquet("r.parquet")
    found = jaxtpc.histogram(released, released.a, [-9, 9])
    assert released.event.equals(mc.event) and (released.a == mc.gen_a).all()
    sizes = [found.shifts[name][1, 0] for name in ("top_normalisation", "luminosity", "shape", "pdf")]
    assert sizes == pytest.approx([-100, (4000 - 204) / 1.02 - 3800, 0, 0], abs=0.1)


def test_files_are_pooled_by_their_cross_sections(tmp_path, tables):
    paths = [tmp_path / name for name in ("data.parquet", "a.parquet", "b.parquet")]
    for path, rows, cross_section in zip(paths[1:], np.split(np.arange(5000), [1000]), (6, 2), strict=True):
        tables[1].iloc[rows].assign(cross_section=cross_section).to_parquet(path)
    weights = read_study(Sources(paths[:1], paths[1:]))[0].mc.gen.weights
    assert [weights[:1000].sum(), weights[1000:].sum()] == pytest.approx([6, 2])
    with pytest.raises(jaxtpc.InputError, match=r"mc0\.parquet: has no 'cross_section'"):
        read_study(Sources(paths[:1], [paths[1], tmp_path / "mc0.parquet"]))


@pytest.mark.unoptimised
def test_the_pfn_with_a_signal_on_files_with_unlike_identifiers(run, zjets, monkeypatch):
    for module in ("omnifold.presets", "signals.process_ratios"):
        monkeypatch.setattr(f"jaxtpc.unfolding.{module}.STEPS", 300)
    for name, label in (("a1", 1), ("a2", "b")):
        np.savez(f"{name}.npz", **np.load(zjets / f"h125_{name}.npz"), run=label, tag=np.arange(1600))
    files = f"--data {zjets}/h125_a4.npz --mc a1.npz --signal a2.npz -o w.parquet"
    assert run(f"unfold {files} --model pfn --iterations 1 --keep tag")[0] == 0
    written = pd.read_parquet("w.parquet")
    assert written.run.unique().tolist() == ["1", "b"] and written.tag.tolist() == 2 * list(range(1600))
    assert written.weight.sum() == pytest.approx(1600) and written.weight[1600:].sum() > 200


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d.assign(sim_a=d.sim_a.mask(d.index == 7)), "", "data.csv: column 'sim_a' is nan in row 7"),
        (lambda d: d.drop(columns="sim_a"), "", "data.csv: has no column 'sim_a'"),
        (lambda d: d + 8, "", "outside the simulation's range"),
        (lambda d: d.assign(passes_sim=3), "", "data.csv: 'passes_sim' is 3 in row 0"),
        (lambda d: d.assign(cross_section=1), "--background data.csv", "give the data's --luminosity"),
        (lambda d: d, "--variation up=wieght", "did you mean 'weight'"),
        (lambda d: d, "--variation up", "give NAME=VALUE"),
        (lambda d: d, "--variation up=absent.csv", "absent.csv: no such file"),
        (lambda d: d, "--variation pdf_*=weight_pdf_*", "has no columns 'weight_pdf_*'"),
        (lambda d: d, "--luminosity-error 2", "give 2% as 0.02"),
        (lambda d: d, "--learning-rate 0", "give a positive number"),
        (lambda d: d, "--release r.csv", "must end in .parquet"),
        (lambda d: d, "--hidden c", "unknown particle-level variable to hide 'c'"),
        (lambda d: d, "--optional c", "unknown feature 'c'"),
        (lambda d: d, "--features a,c", "unknown feature 'c'"),
        (lambda d: d, "--model pfn", "mc0.parquet: has no field 'sim_particles'"),
        (lambda d: d, "--model mpl", "did you mean 'mlp'"),
    ],
)
def test_bad_input_exits_with_status_2_and_its_cause(run, tmp_path, tables, change, options, message):
    change(tables[0]).to_csv("data.csv", index=False)
    code, _, err = run(f"unfold --data data.csv --mc mc0.parquet -o w.csv {options}")
    assert code == 2 and message in err and not (tmp_path / "w.csv").exists()
