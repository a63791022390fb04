"""The errors that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """The error raised for input that cannot be used. Its message names the cause and the remedy.

    >>> from jaxtpc import Training
    >>> try:
    ...     Training(epochs=0)
    ... except InputError as error:
    ...     print(error)
    epochs is 0; give a positive whole number
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among those known.

    >>> print(unknown("method", "tfp", ["tpf", "bolfi"]))
    unknown method 'tfp'; did you mean 'tpf'? Choose from: tpf, bolfi
    """
    known = list(known)
    close = get_close_matches(str(name).lower(), known, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else "."
    return InputError(f"unknown {kind} {name!r}{hint} Choose from: {', '.join(known)}")


def extra(module: str, name: str) -> Any:
    """A module that comes with the extra of that `name`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"this needs {module}; in jaxtpc's folder, run pip install '.[{name}]'") from error


@contextmanager
def concerning(source: object) -> Iterator[None]:
    """Put the name of a file or key in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__
