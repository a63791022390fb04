"""`bolfi` against exact posteriors, on counts, uneven noise and failures: a table of docs/accuracy.md.

python -m experiments.bolfi [--runs N] [CASE ...]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array

import jaxtpc


class Case(NamedTuple):
    """The data's distribution given theta, under a uniform prior; and the chance that the simulator works."""

    data: Callable[[Array], dist.Distribution]
    low: list[float]
    high: list[float]
    success: Callable[[Array], Array | float] = lambda theta: 1.0

    def simulator(self, key: Array, theta: Array) -> Array:
        data_key, success_key = jax.random.split(key)
        works = jax.random.uniform(success_key) < self.success(theta)
        return jnp.where(works, self.data(theta).sample(data_key).astype(float), jnp.nan)


def _peak(theta: Array) -> dist.Distribution:
    return dist.Poisson(theta[0] * jnp.exp(-((jnp.arange(16.0) - theta[1]) ** 2) / 4.5) + theta[2])


CASES = {
    "decay": Case(lambda t: dist.Poisson(t[0] * jnp.exp(-jnp.linspace(0.1, 3, 8) / t[1])), [10, 0.2], [500, 4]),
    "peak": Case(_peak, [2, 3, 0.2], [60, 12, 10]),
    "rare": Case(lambda t: dist.Poisson(t[0] * jnp.exp(-jnp.arange(10.0) / 3) + t[1]), [0, 0.01], [5, 1]),
    "noise": Case(lambda t: dist.Normal(jnp.full(20, t[0]), t[1]), [-10, 0.3], [10, 5]),
    "scaling": Case(lambda t: dist.Normal(mean := t[0] * jnp.arange(1.0, 6) ** t[1], 0.2 * mean), [1, -2], [50, 2]),
    "failures": Case(lambda t: dist.Normal(t, 0.7), [-3, -3], [3, 3], lambda t: 0.8 * (t[0] < t[1]).astype(float)),
}


def compared(case: Case, observed: Array, found: jaxtpc.Posterior) -> dict[str, Array]:
    """With the exact posterior, on a grid that closes in on it. Its mass within an interval is the chance that the
    interval covers, which varies far less from run to run than whether it does."""
    side = round(6e4 ** (1 / len(case.low)))
    unit = jnp.asarray(np.indices((side,) * len(case.low)).reshape(len(case.low), -1).T + 0.5, float) / side
    ends = low, high = jnp.array(case.low, float), jnp.array(case.high, float)
    for _ in range(2):
        grid = low[None] + (high - low)[None] * unit
        log_posterior = jax.vmap(lambda t: case.data(t).log_prob(observed).sum() + jnp.log(case.success(t)))(grid)
        mean = (weights := jax.nn.softmax(log_posterior)) @ grid
        sd = jnp.sqrt(weights @ (grid - mean[None]) ** 2)
        low, high = (jnp.clip(mean + sign * (8 * sd + (high - low) / side), *ends) for sign in (-1, 1))
    inside = (found.hpd()[None, :, 0] <= grid) & (grid <= found.hpd()[None, :, 1])
    return {"shift": (found.mean() - mean) / sd, "width": found.sd() / sd, "covers": weights @ inside.astype(float)}


def runs_of(case: Case, count: int, seed: int = 0) -> pd.DataFrame:
    """A row for each parameter of each run, whose truth is drawn from the prior."""
    prior = dist.Uniform(np.array(case.low, float), np.array(case.high, float))
    rows, simulator, reference = [], jax.jit(case.simulator), jax.jit(partial(compared, case))
    keys = (jax.random.split(jax.random.fold_in(jax.random.key(seed), number), 3) for number in range(100 * count))
    while len(rows) < count:
        truth_key, data_key, run_key = next(keys)
        if np.isfinite(observed := simulator(data_key, prior.sample(truth_key))).all():
            found = jaxtpc.bolfi(run_key, simulator, prior, observed)
            rows.append(pd.DataFrame(jax.device_get(reference(observed, found))).assign(status=found.status))
    return pd.concat(rows, keys=range(count), names=["run", "parameter"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| Case | `ok` | Shift: rms, worst | Width: median | Within 1.2 | Within 1.8 | Cover |\n" + "|---" * 7 + "|")
    for name in given.cases or CASES:
        runs = runs_of(CASES[name], given.runs, given.seed)
        ok = runs[runs.status == "ok"]
        worst = np.exp(abs(np.log(ok.width))).groupby("run").max()
        cells = [f"{len(ok) / len(runs):.0%}", f"{(ok['shift'] ** 2).mean() ** 0.5:.2f}, {abs(ok['shift']).max():.2f}"]
        cells += [f"{ok.width.median():.2f}", *(f"{(worst < factor).mean():.0%}" for factor in (1.2, 1.8))]
        print(f"| `{name}` | {' | '.join(cells)} | {ok.covers.mean():.1%} |", flush=True)


if __name__ == "__main__":
    main()
