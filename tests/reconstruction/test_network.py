from dataclasses import replace

import numpy as np
import pandas as pd

from jaxtpc import reconstruct
from jaxtpc.detector.sources import uniform_source
from jaxtpc.io.cache import cached_tree
from jaxtpc.reconstruction import network


def test_it_is_trained_once_and_fills_in_an_events_missing_tube(xenon1t, errors, monkeypatch):
    events = uniform_source(0, xenon1t, 300, (100, 100))
    first = reconstruct(events, xenon1t, "nn")
    monkeypatch.setattr(network, "_train", None)
    pd.testing.assert_frame_equal(reconstruct(events, xenon1t, "nn"), first)
    areas = events["area_per_channel"]
    areas[np.arange(300), areas[:, :127].argmax(axis=1)] = np.nan
    assert errors(*reconstruct(areas, xenon1t, "nn")[["x", "y"]].to_numpy().T, events).mean() < 0.7


def test_the_cache_follows_its_inputs_and_rebuilds_a_damaged_file(xenon1t, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtpc.io.cache.cache_folder", lambda: tmp_path)
    made = iter(range(9))

    def value(detector):
        return cached_tree("kind", (detector, "settings"), lambda: {"n": np.array(next(made))})["n"]

    assert [value(xenon1t), value(xenon1t.with_dead([1])), value(xenon1t)] == [0, 1, 0]
    for path in tmp_path.glob("kind/*"):
        path.write_bytes(path.read_bytes()[:50])
    assert [value(xenon1t), value(xenon1t)] == [2, 2]


def test_a_detector_may_hold_plain_numbers(xenon1t):
    areas = uniform_source(0, xenon1t, 3)["area_per_channel"]
    plain = replace(xenon1t, top_fraction=float(xenon1t.top_fraction))
    np.testing.assert_array_equal(reconstruct(areas, plain, "nn").x, reconstruct(areas, xenon1t, "nn").x)
