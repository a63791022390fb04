from dataclasses import replace

import numpy as np
import pandas as pd

from jaxtpc import reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.reconstruction.methods import network
from jaxtpc.store import results
from tests.checks import answered, assert_identical


def test_it_is_trained_once_and_fills_in_an_events_missing_tube(xenon1t, errors, monkeypatch):
    events = uniform_source(0, xenon1t, 300, (100, 100))
    first = answered(reconstruct(events, xenon1t, "nn"))
    results._result.cache_clear()  # as in a new process
    monkeypatch.setattr(network, "_fitted_weights", None)
    pd.testing.assert_frame_equal(reconstruct(events, xenon1t, "nn"), first)
    areas = events["area_per_channel"]
    areas[np.arange(300), areas[:, :127].argmax(axis=1)] = np.nan
    assert errors(*reconstruct(areas, xenon1t, "nn")[["x", "y"]].to_numpy().T, events).mean() < 0.7


def test_a_detector_may_hold_plain_numbers(xenon1t):
    areas = uniform_source(0, xenon1t, 3)["area_per_channel"]
    plain = replace(xenon1t, top_fraction=float(xenon1t.top_fraction))
    assert_identical(reconstruct(areas, plain, "nn").x, reconstruct(areas, xenon1t, "nn").x)
