"""What the commands show: progress on standard error, and scores on standard output."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isnan

SCORES = {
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


def print_scores(scores: Mapping[str, Mapping[str, float]]) -> None:
    """A row of `scores.headline` for each method."""
    from rich.console import Console
    from rich.table import Table

    table = Table("method", *(title for title, _ in SCORES.values()))
    for method, score in scores.items():
        table.add_row(
            method, *("" if isnan(score[key]) else format(score[key], spec) for key, (_, spec) in SCORES.items())
        )
    Console().print(table)
