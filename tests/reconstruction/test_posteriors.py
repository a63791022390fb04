import numpy as np

from jaxtpc import calibration_check, corner_figure, event_posteriors
from jaxtpc.detector.simulation.sources import uniform_source


def test_the_likelihoods_posteriors_are_calibrated_and_can_be_drawn(xenon1t, tmp_path):
    events = uniform_source(0, xenon1t, 400)
    posteriors = event_posteriors(events, xenon1t)
    check = calibration_check(posteriors, np.column_stack([events["x"], events["y"]]))
    assert check.unanswered == 0
    assert check.p_values.min() > 0.01 and 0.93 <= check.coverage().mean() <= 0.97
    corner_figure(posteriors[0], ["$x_^$", "y"]).savefig(tmp_path / "corner.png")
