import numpy as np
import pytest

from experiments.unfolding import charged_share, nature
from jaxtpc.unfolding.files import read_study


@pytest.mark.parametrize("model", ["mlp", "pfn"])
def test_nature_is_unfolded_from_the_standard_model(zjets, model):
    before, after = nature(zjets, model, seed=0)
    assert before == pytest.approx(15.5, abs=0.5)  # as published with the data
    assert after <= 0.40


def test_the_pfn_sees_the_charged_share_which_no_observable_holds(zjets):
    before, after = charged_share(zjets, "pfn", seed=0)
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
