import numpy as np
import pytest

from jaxtpc.unfolding.files import read_study
from jaxtpc.unfolding.samples import sample_of
from jaxtpc.unfolding.scores import distances, headline


@pytest.mark.parametrize("model", ["mlp", "pfn"])
def test_nature_is_unfolded_from_the_standard_model(zjets, model):
    study, _ = read_study(
        [zjets / "nature.npz"], [zjets / "sm_0.npz", zjets / "sm_1.npz"], with_particles=model == "pfn"
    )
    mean = headline(study, study.unfold(0, model=model))["(mean)"]
    assert mean["from truth, before"] == pytest.approx(15.5, abs=0.5)  # as published with the data
    assert mean["from truth, after"] <= 0.40


def test_the_pfn_sees_the_charged_share_which_no_observable_holds(zjets):
    def charged_share(particles):
        charged = np.isin(abs(particles.values[:, 3]), [11, 13, 211, 321, 2212])
        return sample_of({"charged": particles.total(charged * particles.pt_share())})

    study, _ = read_study([zjets / "sm_1.npz"], [zjets / "sm_0.npz"], with_particles=True)
    truth = charged_share(read_study([zjets / "sm_1.npz"], [zjets / "sm_1.npz"], with_particles=True)[0].gen.particles)
    study = study._replace(data_weights=np.exp(2 * truth.column("charged")))
    result = study.unfold(0)
    before, after = distances(
        truth, study.data_weights, charged_share(study.gen.particles), [result.prior_weights, result.weights]
    ).charged
    assert after < 0.03 * before


def test_observables_are_computed_where_a_file_lacks_them(zjets, tmp_path):
    stored = zjets / "h125_a1.npz"
    np.savez(
        tmp_path / "bare.npz", **{name: values for name, values in np.load(stored).items() if "observable" not in name}
    )
    given, computed = (read_study([path], [path])[0] for path in (stored, tmp_path / "bare.npz"))
    for level in ("data", "truth", "sim", "gen"):
        np.testing.assert_allclose(
            getattr(computed, level).features, getattr(given, level).features, rtol=1e-6, atol=1e-6
        )
