"""`abc_pmc`, `bolfi` and `npe` on simulators that are not a detector's own."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jaxtpc
from benchmarks.bench import Bench
from benchmarks.clock import measured
from benchmarks.environments import Arrays, peer
from benchmarks.flops import posterior_flops
from benchmarks.inputs.events import pax_detector, top_array
from benchmarks.processes import isolated
from benchmarks.rows import Row
from experiments import sbibm, toy
from experiments.paper import EXAMPLE

TRUTH = np.array(EXAMPLE)
CENTRE, PRIOR_SD, NOISE = TRUTH + 2, 15.0, 0.1
TOY, NORMAL = "Toy TPC", "Normal"
TASKS = sbibm.gaussian_mixture, sbibm.gaussian_linear_uniform


def rows(bench: Bench) -> Iterator[Row]:
    for model in (TOY, NORMAL):
        for script in ("elfi_smc", "pyabc_smc"):
            yield from sequential(bench, model, script)
    yield from isolated(bench, sample, NORMAL, "bolfi", {"max_simulations": 300}, None)
    for task in bench.pick(TASKS, TASKS[:1]):
        yield (theirs := sbi(bench, task))
        yield from isolated(bench, train, task, theirs.name)


def sequential(bench: Bench, model: str, script: str) -> Iterator[Row]:
    """After the peer, `abc_pmc` gets as many particles and simulations. A simulation counts as an event."""
    particles = bench.pick(1000, 100)
    inputs = {"observed": _model(bench, model)[1], "centre": CENTRE, "sd": PRIOR_SD, "particles": particles}
    inputs |= top_array(bench) if model == TOY else {"noise": NOISE}

    def judge(found: Arrays) -> dict:
        return {"events": int(found["simulations"]), "accuracy": _mean_error(found["mean"])}

    name, length = {
        "elfi_smc": ("ELFI's SMC", {"rounds": bench.pick(40, 3)}),
        "pyabc_smc": ("pyABC", {"budget": bench.pick(20_000, 2000)}),
    }[script]
    yield (theirs := peer(bench, f"{model}, {name}", script, inputs | length, judge))
    settings = {"max_simulations": theirs.events or 100_000, "particles": particles}
    yield from isolated(bench, sample, model, "abc_pmc", settings, theirs.name)


def sample(bench: Bench, model: str, method: str, settings: dict, versus: str | None) -> Iterator[Row]:
    simulator, observed = _model(bench, model)
    problem = jax.random.key(0), simulator, dist.Normal(CENTRE, PRIOR_SD), observed
    posterior, cost = measured(bench, partial(getattr(jaxtpc, method), *problem, **settings))
    yield Row(f"{model}, `{method}`", cost, int(posterior.simulations), _mean_error(posterior.mean()), versus)


def sbi(bench: Bench, task: Callable) -> Row:
    (observed, reference), prior, count = _observation(bench, task), sbibm.prior_of(task), _simulations(bench)
    theta = prior.sample(jax.random.key(0), (count,))
    x = jax.vmap(task)(jax.random.split(jax.random.key(1), count), theta)
    inputs = {"theta": theta, "x": x, "reach": prior.high, "observed": observed, "samples": len(reference)}

    def judge(found: Arrays) -> dict:
        return {"events": count, "accuracy": _c2st(reference, found["samples"])}

    return peer(bench, f"{task.__name__}, `sbi`", "sbi_npe", inputs, judge)


def train(bench: Bench, task: Callable, versus: str) -> Iterator[Row]:
    (observed, reference), count = _observation(bench, task), _simulations(bench)
    call = partial(jaxtpc.train_npe, jax.random.key(0), task, sbibm.prior_of(task), max_simulations=count)
    trained, cost = measured(bench, call)
    accuracy = _c2st(reference, trained.posterior(jax.random.key(1), observed).samples)
    yield Row(f"{task.__name__}, `train_npe`", cost, count, accuracy, versus, posterior_flops(trained))


def _model(bench: Bench, model: str) -> tuple[Callable, np.ndarray]:
    """The simulator, and an observation with no noise, so that the exact posterior is centred on the truth."""
    if model == NORMAL:
        return lambda key, theta: theta + NOISE * jax.random.normal(key, (2,)), TRUTH
    detector = jaxtpc.Detector.load(pax_detector(bench))
    return partial(toy.simulator, detector), np.asarray(toy.mean_pattern(detector, TRUTH))


def _mean_error(mean: np.ndarray) -> dict[str, float]:
    return {"mean_error": float(np.hypot(*(mean - TRUTH)))}


def _simulations(bench: Bench) -> int:
    return bench.pick(10_000, 300)


def _observation(bench: Bench, task: Callable) -> tuple[np.ndarray, np.ndarray]:
    """The task's first observation, and some samples of its true posterior."""
    folder = bench.reference(f"sbibm/{task.__name__}/num_observation_1")
    observed, reference = (
        pd.read_csv(folder / name) for name in ("observation.csv", "reference_posterior_samples.csv.bz2")
    )
    return observed.to_numpy()[0], reference.to_numpy()[: bench.pick(5000, 300)]


def _c2st(reference: np.ndarray, samples: np.ndarray) -> dict[str, float]:
    return {"c2st": float(sbibm.c2st(reference, np.asarray(samples)[: len(reference)], folds=1))}
