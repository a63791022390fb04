"""ELFI's BOLFI on one event, with the settings of arXiv:1810.09930, Table 2."""

import elfi
import numpy as np

from benchmarks.peers.exchange import serve, timed
from benchmarks.peers.numpy_models import NumpyDetector

RADIUS = 47.9


def bolfi(area: np.ndarray, electrons: float, simulations: int, samples: int, **arrays: np.ndarray) -> dict:
    detector = NumpyDetector(**arrays)

    def simulator(x: np.ndarray, y: np.ndarray, batch_size: int, random_state: np.random.RandomState) -> np.ndarray:
        return np.array([detector.simulate(point, electrons, random_state) for point in np.column_stack([x, y])])

    model = elfi.new_model()
    priors = [
        elfi.Prior("truncnorm", (-RADIUS - centre) / 15, (RADIUS - centre) / 15, centre, 15, name=name, model=model)
        for name, centre in zip("xy", detector.top_pattern_fit(area), strict=True)
    ]
    observed = area[None, : len(detector.tubes)]
    distance = elfi.Distance("braycurtis", elfi.Simulator(simulator, *priors, observed=observed, name="s"), name="d")
    search = elfi.BOLFI(
        elfi.Operation(np.log, distance, name="log_d"),
        batch_size=1,
        initial_evidence=50,
        update_interval=1,
        bounds=dict.fromkeys("xy", (-RADIUS, RADIUS)),
        acq_noise_var=5,
        seed=0,
    )
    _, fitting = timed(lambda: search.fit(n_evidence=simulations, bar=False))
    (x, y), sampling = timed(lambda: search.sample(samples).samples_array.mean(axis=0))
    return {"x": [x], "y": [y], "seconds": fitting + sampling}


if __name__ == "__main__":
    serve(bolfi)
