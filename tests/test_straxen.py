"""The manual's plugin. straxen needs Python 3.12, so `.ci/run` gives this test an environment of its own."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxtpc.cli import main
from jaxtpc.detector.simulation.sources import uniform_source

strax = pytest.importorskip("strax", reason="strax does not install beyond Python 3.12")
PAGE = Path(__file__).parents[1] / "docs" / "straxen.md"


def test_the_strax_plugin_places_s2s(xenon1t, tmp_path):
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], names)
    events, peaks = uniform_source(0, xenon1t, 20, (200, 200)), np.zeros(20, strax.peak_dtype(248))
    peaks["time"], peaks["length"], peaks["dt"], peaks["type"] = 10**6 * np.arange(20), 100, 10, [1, 2] * 10
    peaks["area_per_channel"] = events["area_per_channel"] * (np.arange(248) % 7 > 0)  # dead, as straxen has them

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

    assert found["ok"].tolist() == [False, True] * 10

    np.save(tmp_path / "peaks.npy", peaks)
    with pytest.raises(SystemExit, match="0"):
        main(["reconstruct", str(tmp_path / "peaks.npy"), "-o", str(tmp_path / "o.csv")])
    table = pd.read_csv(tmp_path / "o.csv")
    np.testing.assert_allclose(table.x_s2, found["x_s2"], rtol=1e-6)
    assert table.status[0] == "not an S2" and table.time.tolist() == peaks["time"].tolist()
