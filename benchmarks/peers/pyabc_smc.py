"""pyABC's ABC-SMC with its defaults, on one core. It calls the simulator for one theta at a time."""

import numpy as np
import pyabc

from benchmarks.peers.exchange import serve, timed
from benchmarks.peers.numpy_models import vectorised


def smc(observed: np.ndarray, centre: np.ndarray, sd: float, particles: int, budget: int, **arrays: np.ndarray) -> dict:
    simulate, random = vectorised(**arrays), np.random.RandomState(0)

    def simulator(theta: dict) -> dict:
        return {"summary": simulate(random, np.array([[theta["x"], theta["y"]]]))[0]}

    np.random.seed(0)  # noqa: NPY002 - pyABC draws from the global state
    prior = pyabc.Distribution(**{name: pyabc.RV("norm", mean, sd) for name, mean in zip("xy", centre, strict=True)})
    search = pyabc.ABCSMC(simulator, prior, population_size=particles, sampler=pyabc.SingleCoreSampler())
    search.new("sqlite://", {"summary": observed})
    history, seconds = timed(lambda: search.run(max_total_nr_simulations=budget))
    samples, weights = history.get_distribution()
    mean = weights @ samples[["x", "y"]].to_numpy()
    return {"mean": mean, "simulations": history.total_nr_simulations, "seconds": seconds}


if __name__ == "__main__":
    serve(smc)
