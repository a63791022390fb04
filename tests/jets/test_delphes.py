import numpy as np
import pytest
import uproot

from jaxtpc import InputError
from jaxtpc.cli import main
from jaxtpc.io import root
from jaxtpc.jets.delphes import read_delphes
from jaxtpc.unfolding.inputs.files import Sources, read_study


@pytest.fixture(scope="module")
def converted(zjets, tmp_path_factory):
    path = tmp_path_factory.mktemp("delphes") / "events.npz"
    with pytest.raises(SystemExit, match="0"):
        main(["convert", str(zjets / "sm_delphes.root"), "-o", str(path), "--cross-section", "120"])
    return path


@pytest.mark.parametrize(("level", "branch"), [("gen", "GenJet"), ("sim", "Jet")])
def test_the_particles_add_up_to_a_jet_that_delphes_stored(zjets, converted, level, branch):
    """At detector level only its direction can be compared, since Delphes calibrates the energy."""
    ours, same = np.load(converted), []
    with uproot.open(zjets / "sm_delphes.root") as file:
        theirs = [file["Delphes"][f"{branch}.{name}"].array(library="np") for name in ("PT", "Phi")]
    for event, (pt, _, phi, _) in zip(
        *(ours[name][ours[f"passes_{level}"]] for name in ("event", f"{level}_jet")), strict=True
    ):
        nearest = abs(theirs[1][event] - phi).argmin()
        same.append(
            abs(theirs[1][event][nearest] - phi) < 1e-3
            and (level == "sim" or abs(theirs[0][event][nearest] / pt - 1) < 1e-4)
        )
    assert len(same) > 25 and np.mean(same) > 0.9  # the others held one of the Z's muons
    assert np.median(ours[f"{level}_z"][ours[f"passes_{level}"], 3]) == pytest.approx(91, abs=1.5)


def test_the_file_can_be_unfolded_and_is_the_same_in_any_chunks(zjets, converted, monkeypatch):
    stored, study = np.load(converted), read_study(Sources([converted], [converted]), with_particles=True)[0]
    assert study.mc.gen.weights.sum() == pytest.approx(120) and set(abs(stored["sim_pid"])) <= {11, 13, 22, 130, 211}
    monkeypatch.setattr(root, "ENTRIES", 59)
    for name, values in read_delphes(zjets / "sm_delphes.root").items():
        np.testing.assert_array_equal(values, stored[name])


def test_other_files_are_refused_with_the_cause(zjets, tmp_path):
    (tmp_path / "cut.root").write_bytes((zjets / "sm_delphes.root").read_bytes()[:2_000_000])
    (tmp_path / "text.root").write_text("no ROOT file" * 50)
    (tmp_path / "empty.root").touch()
    for name, tree in (("other", "events"), ("bare", "Delphes")):
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file.mktree(tree, {"x": float})
    causes = {
        "cut": "cannot be read",
        "text": "cannot be read",
        "empty": "is empty",
        "other": "has no tree",
        "bare": "no branch",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.root: .*{cause}"):
            read_delphes(tmp_path / f"{name}.root")
