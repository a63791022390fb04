"""What the commands show: progress on standard error, and scores on standard output."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import isnan
from typing import Any

RECONSTRUCTION = {
    "error": ("mean error\n(cm)", ".3f"),
    "outer_error": ("outer events\n(cm)", ".3f"),
    "charge_bias": ("charge\nbias", "+.1%"),
    "charge_spread": ("charge\nspread", ".1%"),
    "coverage": ("95% intervals\ncover", ".1%"),
}
CALIBRATION = {
    "poor_fits": ("events with\np < 0.05", ".1%"),
    "residual": ("tubes' rms\nresidual", ".1%"),
    "model_error": ("model\nerror", ".1%"),
    "yield_error": ("yield\nerror", ".1%"),
}
TRAINING = {
    "events": ("events\nheld out", ",.0f"),
    "ok": ("status\nok", ".1%"),
    "error": ("mean error\n(cm)", ".3f"),
    "coverage": ("x and y\ncover", ".1%"),
    "charge_bias": ("charge\nbias", "+.1%"),
    "charge_coverage": ("charge\ncovers", ".1%"),
}
RATES = {
    "events": ("events", ",.0f"),
    "share": ("share", ".2%"),
    "share_low": ("95%\nfrom", ".2%"),
    "share_high": ("95%\nto", ".2%"),
    "significance": ("σ", ".1f"),
    "global_significance": ("σ after\ntrials", ".1f"),
}
REGION = (
    "{label} ({significance:.1f} σ): {region}. There the data hold {data:,.0f} events, the prior {prior:,.0f}, "
    "and the result {reweighted:,.0f}, from {effective_events:,.0f} effective ones."
)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int | None], Callable[[int], None]]]:
    """Give a function that adds a bar, from its name and length, and returns the function that advances it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    from jaxtpc.parallel.cluster import leads

    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2, disable=not leads()) as bars:

        def add(name: str, total: int | None) -> Callable[[int], None]:
            task = bars.add_task(name, total=total)
            return lambda count: bars.advance(task, count)

        yield add


def _print_table(scores: Mapping[str, Mapping[str, float]], columns: Mapping[str, tuple[str, str]], first: str) -> None:
    """A row for each entry of `scores`; `columns` gives each score's title and format."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(first, *(title for title, _ in columns.values()))
    for name, score in scores.items():
        table.add_row(
            Text(name), *("" if isnan(score[key]) else format(score[key], spec) for key, (_, spec) in columns.items())
        )
    Console().print(table)


def print_reconstruction(scores: Mapping[str, Mapping[str, float]]) -> None:
    """A row of `reconstruction.scores.headline` for each method."""
    _print_table(scores, RECONSTRUCTION, "method")


def print_calibration(
    scores: Mapping[str, Mapping[str, float]], determined: list[str], undetermined: list[str]
) -> None:
    """`Calibration.headline`, and its findings."""
    _print_table(scores, CALIBRATION, "")
    print(*determined, sep="\n")
    if undetermined:
        print("The events could not determine:", *undetermined, sep="\n- ")


def print_training(scores: Mapping[str, Mapping[str, float]]) -> None:
    """The rows of `TpcNetwork.scores`."""
    _print_table(scores, TRAINING, "electrons")


def print_unfolding(scores: Mapping[str, Mapping[str, float]], noise: float) -> None:
    """A row of `unfolding.scores.headline` for each feature."""
    columns = {key: (key.replace(", ", "\n"), ".2f") for key in next(iter(scores.values()), {})}
    print(f"1000 Δ, the triangular discriminator in 20 equally filled bins. Noise alone gives about {noise:.2f}:")
    _print_table(scores, columns, "feature")


def print_rates(rates: Mapping[str, Mapping[str, float]]) -> None:
    """A row of `Unfolding.rates` for each signal."""
    from jaxtpc.unfolding.signals.rates import POOR_FIT

    _print_table(rates, RATES, "signal")
    if (p_value := next(iter(rates.values()))["fit_p_value"]) < POOR_FIT:
        print(
            f"No rates describe the data (p = {p_value:.1g}): a signal may stand in for what the simulation has wrong."
        )


def print_regions(regions: Iterable[Mapping[str, Any]]) -> None:
    """A line for each row of `Unfolding.unsupported`."""
    for region in regions:
        label = "Excess" if region["cause"] == "excess" else f"Not supported, {region['cause']}"
        print(REGION.format(label=label, **region))
