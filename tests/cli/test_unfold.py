import jax
import numpy as np
import pandas as pd
import pytest

import jaxtpc


@pytest.fixture
def tables(tmp_path):
    random = np.random.default_rng(0)

    def events(mean, count):
        gen = random.normal(mean, 1, (2, count))
        sim = gen + random.normal(0, 0.3, gen.shape)
        return pd.DataFrame({"gen_a": gen[0], "gen_$b_^$": gen[1], "sim_a": sim[0], "sim_$b_^$": sim[1]})

    data, mc = (
        events(0.4, 2000),
        events(0, 3000).assign(event=2**60 + np.arange(3000), weight=random.integers(1, 3, 3000)),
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
    assert written.event.equals(mc.event)

    plain = data[["sim_$b_^$", "sim_a"]].rename(columns=lambda name: name[4:].upper()).assign(gen_a=np.nan)
    plain.to_csv("data.csv", sep=";", decimal=",")
    code, out, _ = run("unfold --data data.csv --mc mc0.parquet --mc mc1.npz -o w.csv")
    assert code == 0 and "from truth" not in out
    np.testing.assert_allclose(pd.read_csv("w.csv").weight, written.weight, rtol=1e-4)


def test_the_pfn_on_files_with_unlike_identifiers(run, zjets):
    for name, label in (("a1", 1), ("a2", "b")):
        np.savez(f"{name}.npz", **np.load(zjets / f"h125_{name}.npz"), run=label, tag=np.arange(1600))
    files = f"--data {zjets}/h125_a4.npz --mc a1.npz --mc a2.npz -o w.parquet"
    assert run(f"unfold {files} --model pfn --iterations 1 --keep tag")[0] == 0
    written = pd.read_parquet("w.parquet")
    assert written.run.unique().tolist() == ["1", "b"] and written.tag.tolist() == 2 * list(range(1600))
    assert written.weight.sum() == pytest.approx(1600)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d.assign(sim_a=d.sim_a.mask(d.index == 7)), "", "data.csv: column 'sim_a' is nan in row 7"),
        (
            lambda d: d[["sim_a"]].mask(d.index.to_series() == 7, axis=0),
            "--features a",
            "column 'sim_a' is nan in row 7",
        ),
        (lambda d: d.mask(d.index.to_series() == 7, axis=0), "", "column 'sim_a' is nan in row 7"),
        (lambda d: d.drop(columns="sim_a"), "", "data.csv: has no column 'sim_a'"),
        (lambda d: d + 8, "", "outside the simulation's range"),
        (lambda d: d.assign(passes_sim=1), "", "'passes_sim' is not supported"),
        (lambda d: d, "--features a,c", "unknown feature 'c'"),
        (lambda d: d, "--model pfn", "mc0.parquet: has no field 'sim_particles'"),
        (lambda d: d, "--model mpl", "did you mean 'mlp'"),
    ],
)
def test_bad_input_exits_with_status_2_and_its_cause(run, tmp_path, tables, change, options, message):
    change(tables[0]).to_csv("data.csv", index=False)
    code, _, err = run(f"unfold --data data.csv --mc mc0.parquet -o w.csv {options}")
    assert code == 2 and message in err and not (tmp_path / "w.csv").exists()
