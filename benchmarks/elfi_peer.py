"""BOLFI and SMC-ABC in ELFI, with the settings of arXiv:1810.09930."""

import contextlib
import io
from collections.abc import Callable

import elfi
import numpy as np

from benchmarks.numpy_peers import NumpyDetector

RADIUS = 47.9
BATCH = 1000


def elfi_bolfi(detector: NumpyDetector, area: np.ndarray, electrons: float, seed: int) -> np.ndarray:
    """Posterior samples of (x, y) for one event."""

    def simulator(x: np.ndarray, y: np.ndarray, batch_size: int, random_state: np.random.RandomState) -> np.ndarray:
        return np.array([detector.simulate(point, electrons, random_state) for point in np.column_stack([x, y])])

    model = elfi.new_model()
    priors = [
        elfi.Prior("truncnorm", (-RADIUS - centre) / 15, (RADIUS - centre) / 15, centre, 15, name=name, model=model)
        for name, centre in zip("xy", detector.top_pattern_fit(area), strict=True)
    ]
    observed = area[None, : len(detector.tubes)]
    distance = elfi.Distance("braycurtis", elfi.Simulator(simulator, *priors, observed=observed, name="s"), name="d")
    bolfi = elfi.BOLFI(
        elfi.Operation(np.log, distance, name="log_d"),
        batch_size=1,
        initial_evidence=50,
        update_interval=1,
        bounds=dict.fromkeys("xy", (-RADIUS, RADIUS)),
        acq_noise_var=5,
        seed=seed,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        bolfi.fit(n_evidence=300, bar=False)
        return bolfi.sample(1000).samples_array


def elfi_smc(
    simulate: Callable[..., np.ndarray], observed: np.ndarray, centre: np.ndarray, rounds: int
) -> tuple[np.ndarray, int]:
    """The posterior mean, and the number of simulations, for a vectorised `simulate(random_state, theta)`."""

    def simulator(x: np.ndarray, y: np.ndarray, batch_size: int, random_state: np.random.RandomState) -> np.ndarray:
        return simulate(random_state, np.column_stack([x, y]))

    model = elfi.new_model()
    priors = [elfi.Prior("norm", mean, 15, name=name, model=model) for name, mean in zip("xy", centre, strict=True)]
    distance = elfi.Distance("euclidean", elfi.Simulator(simulator, *priors, observed=observed[None], name="s"))
    with contextlib.redirect_stdout(io.StringIO()):
        result = elfi.SMC(distance, batch_size=BATCH, seed=0).sample(1000, quantiles=[0.85] * rounds, bar=False)
    return result.sample_means_array, result.n_sim
