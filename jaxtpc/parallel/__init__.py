"""Work spread over cores, devices and processes: the only code that knows of them."""

from collections.abc import Callable

type Progress = Callable[[int], None]
"""Told how many more events are finished."""
type Bars = Callable[[str, int | None], Progress]
"""Adds a progress bar, from its name and its length, if that is known."""
