"""How often `compare` rejects, and how often `fit` covers, after whole unfoldings: figures of docs/accuracy.md.

python -m experiments.comparisons [--experiments N]
"""

import argparse
from collections.abc import Iterable

import numpy as np
from scipy.special import ndtr

import jaxtpc

EVENTS, SIMULATED, BLUR, CORRELATION, WRONG = 10_000, 30_000, 0.4, 0.3, 0.15
GRIDS = np.linspace(-2, 2, 5), np.linspace(-2.5, 2.5, 9)
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)


def predicted(correlation: float, edges: np.ndarray) -> np.ndarray:
    """The events of a standard bivariate normal in each bin, by quadrature along the first axis."""
    half = np.diff(edges)[:, None] / 2
    x = edges[:-1, None] + half * (1 + NODES)
    density = half * NODE_WEIGHTS * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    below = ndtr((edges - correlation * x[..., None]) / np.sqrt(1 - correlation**2))
    return EVENTS * np.einsum("in,inj->ij", density, np.diff(below))


def unfolded(seed: int) -> list[jaxtpc.Histogram]:
    """On each of the grids. The simulation has no correlation."""
    random = np.random.default_rng(seed)
    truth = random.multivariate_normal([0, 0], [[1, CORRELATION], [CORRELATION, 1]], random.poisson(EVENTS))
    gen = random.normal(size=(SIMULATED, 2))
    result = jaxtpc.omnifold(seed, random.normal(truth, BLUR), random.normal(gen, BLUR), gen)
    return [result.histogram(gen, [edges, edges]) for edges in GRIDS]


def rates(histograms: Iterable[jaxtpc.Histogram]) -> np.ndarray:
    """The shares that reject the truth at 5%, that reject the wrong correlation, and whose 95% interval covers."""

    def outcomes(found: jaxtpc.Histogram) -> list[bool]:
        edges = found.edges[0]
        [(low, high)] = found.fit(lambda correlation: predicted(correlation, edges), 0.0).interval()
        rejected = [found.compare(predicted(each, edges)).p_value < 0.05 for each in (CORRELATION, WRONG)]
        return [*rejected, low < CORRELATION < high]

    return np.mean(list(map(outcomes, histograms)), axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--experiments", type=int, default=100)
    print("| Bins | The truth is rejected | 0.15 is rejected | The 95% interval covers |\n|---|---|---|---|")
    for histograms in zip(*map(unfolded, 100 + np.arange(parser.parse_args().experiments)), strict=True):
        print("| {} × {} |".format(*histograms[0].values.shape), *(f"{rate:.0%} |" for rate in rates(histograms)))


if __name__ == "__main__":
    main()
