"""How long each iteration's step is, and when they end, from the tests of the start and of each iteration so far."""

from collections.abc import Sequence

from jaxtpc.unfolding.checks.agreement import Agreement

MOST_ITERATIONS = 30
PATIENCE, PROGRESS = 3, 0.9  # so many iterations must bring χ² below this share of its least before them
NEAR = 1.6  # χ² a degree of freedom
FURTHER = 2  # iterations after agreement: a shift of two standard deviations can hide within noise
SETTLING = 3  # iterations after those, by which a step is halved again


def reason_to_stop(tests: Sequence[Agreement], iterations: int | None) -> str:
    """Empty if there is none."""
    done = len(tests) - 1
    if iterations:
        reason, due = "as asked", done >= iterations
    elif (first := _first_agreement(tests)) is not None:
        reason, due = "the detector level agrees", done >= first + (FURTHER if first else 1)
    elif _stalled(tests):
        reason, due = "the detector level improves no further", True
    else:
        reason, due = "the most that are run by default", done >= MOST_ITERATIONS
    return reason if due else ""


def step_size(tests: Sequence[Agreement]) -> float:
    """The share of a full step to take. Near agreement much of a step is the training's noise; once the default
    would have stopped, nearly all is, so the steps die away and the weights cannot drift.

    >>> [step_size([Agreement(chi2, 0.5) for chi2 in history]) for history in ([9], [9, 1.5], [9] + [0.9] * 6)]
    [1.0, 0.5, 0.25]
    """
    past = next((len(tests) - i for i in range(1, len(tests) + 1) if reason_to_stop(tests[:i], None)), 0)
    return (0.5 if tests[-1].chi2 < NEAR else 1) / (1 + (past / SETTLING) ** 2)


def _first_agreement(tests: Sequence[Agreement]) -> int | None:
    return next((i for i, test in enumerate(tests) if test.within_noise), None)


def _stalled(tests: Sequence[Agreement]) -> bool:
    chi2 = [test.chi2 for test in tests]
    return len(chi2) > PATIENCE + 1 and min(chi2[-PATIENCE:]) > PROGRESS * min(chi2[:-PATIENCE])
