"""Sizes far beyond real use. Input past them is refused before it is read, or before any long work."""

from jaxtpc.errors import InputError

LIMITS = {
    "tubes": 4096,
    "particles in one event": 20_000,
    "events to simulate": 2**31 - 1,
    "samples in a waveform": 2**16,
    "samples in all the waveforms of one event": 2**26,
    "characters in a line": 2**22,
    "paths in an HDF5 file": 50_000,
    "values in a map": 2**28,
    "bytes of a map's text": 2**31,
    "bytes, once decompressed, to hold at a time": 2**34,
}


def check_limit(kind: str, count: float) -> None:
    """
    >>> check_limit("tubes", 5000)
    Traceback (most recent call last):
    jaxtpc.errors.InputError: has 5,000 tubes, and the limit is 4,096; check that it is the right input, or split it
    """
    if count > LIMITS[kind]:
        raise InputError(
            f"has {count:,.0f} {kind}, and the limit is {LIMITS[kind]:,}; check that it is the right input, or split it"
        )


def check_size(size: float) -> None:
    check_limit("bytes, once decompressed, to hold at a time", size)
