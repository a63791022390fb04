"""Showing what a command has read."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _Printer(logging.Handler):
    """Prints each message once, since a file may be read twice."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed:
            self._printed.add(message)
            print(message)


@contextmanager
def print_input() -> Iterator[None]:
    """Print which columns the readers inside take as what, and which they leave unread."""
    from jaxtpc.io.names import LOG
    from jaxtpc.parallel.cluster import leads

    printer, level, propagate = _Printer() if leads() else logging.NullHandler(), LOG.level, LOG.propagate
    LOG.addHandler(printer)
    LOG.setLevel(logging.INFO)
    LOG.propagate = False
    try:
        yield
    finally:
        LOG.removeHandler(printer)
        LOG.setLevel(level)
        LOG.propagate = propagate
