"""ELFI's SMC-ABC with a vectorised simulator, and the settings of arXiv:1810.09930."""

import elfi
import numpy as np

from benchmarks.peers.exchange import serve, timed
from benchmarks.peers.numpy_models import vectorised


def smc(observed: np.ndarray, centre: np.ndarray, sd: float, particles: int, rounds: int, **arrays: np.ndarray) -> dict:
    simulate = vectorised(**arrays)

    def simulator(x: np.ndarray, y: np.ndarray, batch_size: int, random_state: np.random.RandomState) -> np.ndarray:
        return simulate(random_state, np.column_stack([x, y]))

    model = elfi.new_model()
    priors = [elfi.Prior("norm", mean, sd, name=name, model=model) for name, mean in zip("xy", centre, strict=True)]
    distance = elfi.Distance("euclidean", elfi.Simulator(simulator, *priors, observed=observed[None], name="s"))
    search = elfi.SMC(distance, batch_size=1000, seed=0)
    result, seconds = timed(lambda: search.sample(particles, quantiles=[0.85] * rounds, bar=False))
    return {"mean": result.sample_means_array, "simulations": result.n_sim, "seconds": seconds}


if __name__ == "__main__":
    serve(smc)
