"""The function of the particle level that an unfolding learnt, for events that it has not seen."""

from dataclasses import fields
from itertools import pairwise
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from jaxtpc.errors import InputError, concerning
from jaxtpc.nn.batches import batch_at, in_batches, room_for
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.parallel.programs import run
from jaxtpc.unfolding.inputs.encoding import Encoding, Scores
from jaxtpc.unfolding.omnifold.classifier import logits_of
from jaxtpc.unfolding.omnifold.step import change_of
from jaxtpc.unfolding.samples import events_of, sample_of, weighted

OWN_NETWORKS: dict[str, type[nn.Module]] = {"MLP": MLP, "PFN": PFN}


class Reweighter(NamedTuple):
    """The particle-level network's `variables` at the start and after each iteration, stacked, with each iteration's
    `offsets` for `change_of`. `scale` turns a prior weight into data events."""

    network: nn.Module
    variables: Any
    offsets: np.ndarray
    encoding: Encoding
    names: tuple[str, ...] | int  # or the number of features, if they are matched by position
    optional: tuple[str, ...]
    scale: float
    mean_prior: float

    def __call__(self, gen: Any, prior_weights: Any) -> np.ndarray:
        with concerning("gen"):
            events = weighted(events_of(gen, "gen"), prior_weights)
            sample = sample_of(events, self.names, self.optional)
            prior = self.scale * sample.weights * (self.mean_prior if events.weights is None else 1)
            if not len(sample):
                return prior
            batches = jax.device_put(in_batches(self.encoding(sample), np.arange(len(sample)), size=1024))

        def logits(i: int) -> jax.Array:
            return run(
                logits_of, batch_at(self.variables, i), batches, apply=self.network.apply, rows=room_for(len(prior))
            )

        growths = (new - old for old, new in pairwise(map(logits, range(len(self.offsets) + 1))))
        changes = (change_of(growth, i + 1, *self.offsets[i]) for i, growth in enumerate(growths))
        return prior * np.exp(np.sum([*changes], axis=0, dtype=float))[: len(prior)]

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A tree of arrays, and a description that JSON can hold."""
        own = type(self.network) in OWN_NETWORKS.values()
        sizes = {
            f.name: getattr(self.network, f.name) for f in fields(self.network) if f.name not in ("parent", "name")
        }
        encoding = {k: v._asdict() if isinstance(v, Scores) else v for k, v in self.encoding._asdict().items()}
        described: dict[str, Any] = {
            "network": type(self.network).__name__,
            "sizes": sizes if own else None,
            "features": self.names,
        }
        described |= {"optional": self.optional, "scales": [self.scale, self.mean_prior]}
        return {"variables": self.variables, "offsets": self.offsets, "encoding": encoding}, described

    @staticmethod
    def restored(arrays: dict[str, Any], described: dict[str, Any], model: nn.Module | None) -> "Reweighter":
        if model is None and described["sizes"] is None:
            raise InputError(f"was made with the module {described['network']}; pass one as model=")
        if model is None:
            model = OWN_NETWORKS[described["network"]](**{k: _tupled(v) for k, v in described["sizes"].items()})
        parts = arrays["encoding"]
        encoding = Encoding(**parts | {name: Scores(**parts[name]) for name in ("features", "particles")})
        names, optional = _tupled(described["features"]), _tupled(described["optional"])
        return Reweighter(
            model, arrays["variables"], arrays["offsets"], encoding, names, optional, *described["scales"]
        )


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
