"""The sources of uncertainty that a table's column names declare, and the rule by which each kind gives an error."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from jaxtpc.errors import InputError
from jaxtpc.unfolding.weights import over

OWN_SOURCES = "statistical", "data", "simulation", "training", "regularisation", "total"
# The first so many Hessian columns of these sources are random projections of a larger set.
PROJECTIONS = {"data": 32, "simulation": 24, "regularisation": 32}
MOST_NUMBERED = 20
OWN_REPLICA = re.compile(r"(mc_|seed_)?\d+")
MEMBER = re.compile(r"(.+)_(replica|hessian|envelope)_\d+", re.IGNORECASE)
SIDE = re.compile(r"(.+)_(up|down)", re.IGNORECASE)


class Source(NamedTuple):
    """Its `kind` is "shift", "pair" (down, then up), "replica", "ensemble", "hessian" or "envelope"."""

    name: str
    kind: str
    columns: list[str]


class Effect(NamedTuple):
    """A source's effect on some bins. Its covariance is `shifts`ᵀ `shifts`, whose rows are independent random draws if
    it is `sampled`. `down` and `up` are the signed changes that it makes."""

    name: str
    shifts: np.ndarray
    down: np.ndarray
    up: np.ndarray
    sampled: bool = False

    @staticmethod
    def symmetric(name: str, shifts: np.ndarray, sampled: bool = False) -> "Effect":
        size = shifts[0] if len(shifts) == 1 and not sampled else np.sqrt((shifts**2).sum(axis=0))
        return Effect(name, shifts, -size, size, sampled)


def stem_of(variation: str) -> str:
    """
    >>> stem_of("JES_Up"), stem_of("pileup"), stem_of("pdf_hessian_3_down")
    ('JES', 'pileup', 'pdf')
    """
    for pattern in (SIDE, MEMBER):
        variation = match[1] if (match := pattern.fullmatch(variation)) else variation
    return variation


def sources_in(columns: Iterable[str]) -> list[Source]:
    """Those of the columns `weight_...`.

    >>> [(each.name, each.kind) for each in sources_in(["weight", "weight_jes_up", "weight_jes_down", "weight_tune"])]
    [('jes', 'pair'), ('tune', 'shift')]
    """
    names = [str(column).removeprefix("weight_") for column in columns if str(column).startswith("weight_")]
    sides = Counter((match[1], match[2].lower()) for name in names if (match := SIDE.fullmatch(name)))
    has_mc = sum(bool(re.fullmatch(r"mc_\d+", name)) for name in names) > 0
    own = {None: "data" if has_mc else "statistical", "mc_": "simulation", "seed_": "training"}
    groups: dict[tuple[str, str], list[str]] = {}
    for name in names:
        if match := OWN_REPLICA.fullmatch(name):
            key = own[match[1]], "ensemble" if match[1] == "seed_" else "replica"
        elif match := MEMBER.fullmatch(name):
            key = match[1], match[2].lower()
        elif (match := SIDE.fullmatch(name)) and sides[match[1], "up"] == sides[match[1], "down"] == 1:
            key = match[1], "pair"
        else:
            key = name, "shift"
        groups.setdefault(key, []).append(f"weight_{name}")
    _check_numbered([name for name, kind in groups if kind == "shift"])
    return [
        Source(stem_of(f"{name}_up"), kind, sorted(members, key=str.lower))
        if kind == "pair"
        else Source(name, kind, members)
        for (name, kind), members in groups.items()
        if len(members) > 1 or name not in OWN_SOURCES or kind not in ("replica", "ensemble")
    ]


def effects_of(changes: Mapping[str, np.ndarray]) -> list[Effect]:
    """From the change that each column makes to the nominal values. Our own sources come first."""
    found = [
        effect
        for name, kind, columns in sources_in(changes)
        for effect in _effects(name, kind, np.array([changes[column] for column in columns]))
    ]
    return sorted(found, key=lambda effect: [*OWN_SOURCES, effect.name].index(effect.name))


def covariances_of(effects: Iterable[Effect]) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for effect in effects:
        found[effect.name] = found.get(effect.name, 0) + effect.shifts.T @ effect.shifts
    return found


def _effects(name: str, kind: str, changes: np.ndarray) -> Iterator[Effect]:
    count = len(changes)
    if kind == "pair":
        # The error is the mean of the two sizes. What both sides share has a row of its own, and so keeps its sign.
        down, up = changes
        shared = np.sign(up) * np.sqrt(np.maximum(up * down, 0))
        yield Effect(name, np.array([(up - down) / 2, shared]), down, up)
    elif kind == "envelope":  # the greatest change, with the members' correlations
        shifts = changes * over(abs(changes).max(axis=0), np.sqrt((changes**2).sum(axis=0)))
        yield Effect(name, shifts, changes.min(axis=0, initial=0), changes.max(axis=0, initial=0))
    elif kind in ("replica", "ensemble") and count > 1:
        # The nominal weights are the ensemble's mean, so they scatter less than its members.
        divisor = (count - 1) * (count if kind == "ensemble" else 1)
        yield Effect.symmetric(name, helmert(count) @ changes / np.sqrt(divisor), sampled=True)
    else:
        drawn = PROJECTIONS[name] if kind == "hessian" and count >= PROJECTIONS.get(name, np.inf) else 0
        parts = {True: changes[:drawn], False: changes[drawn:]}
        yield from (Effect.symmetric(name, part, sampled) for sampled, part in parts.items() if len(part))


def _check_numbered(names: list[str]) -> None:
    for pattern, count in Counter(re.sub(r"\d+", "K", name) for name in names).most_common(1):
        if count > MOST_NUMBERED:
            raise InputError(
                f"the {count} variations {pattern!r} differ only in a number; which kind are they? Name them "
                "NAME_replica_K for their standard deviation, NAME_hessian_K to add them in quadrature, or "
                "NAME_envelope_K for their envelope"
            )
