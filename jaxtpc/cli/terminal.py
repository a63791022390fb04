"""What the commands show: progress on standard error, and scores on standard output."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isnan

RECONSTRUCTION = {
    "error": ("mean error\n(cm)", ".3f"),
    "outer_error": ("outer events\n(cm)", ".3f"),
    "charge_bias": ("charge\nbias", "+.1%"),
    "charge_spread": ("charge\nspread", ".1%"),
    "coverage": ("95% intervals\ncover", ".1%"),
}


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    """Give a function that adds a bar, from its name and length, and returns the function that advances it."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bars:

        def add(name: str, total: int) -> Callable[[int], None]:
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


def print_unfolding(scores: Mapping[str, Mapping[str, float]]) -> None:
    """A row of `unfolding.scores.headline` for each feature."""
    columns = {key: (key.replace(", ", "\n"), ".2f") for key in next(iter(scores.values()), {})}
    print("1000 Δ, the triangular discriminator in 20 equally filled bins (0 is a perfect match):")
    _print_table(scores, columns, "feature")
