"""The function of the particle level that an unfolding learnt, for events that it has not seen."""

from dataclasses import fields, replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from jaxtpc.errors import InputError, concerning
from jaxtpc.nn.batches import batch_at, in_batches, room_for
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.parallel.programs import run_network
from jaxtpc.unfolding.fit.basis import Basis, features_of
from jaxtpc.unfolding.inputs.encoding import Encoding, Scores
from jaxtpc.unfolding.omnifold.classifier import logits_of
from jaxtpc.unfolding.samples import events_of, sample_of

OWN_NETWORKS: dict[str, type[nn.Module]] = {"MLP": MLP, "PFN": PFN}


class Reweighter(NamedTuple):
    """log ν has the network's part and the fit's. `scale` turns a prior weight into data events.

    The network's `variables` are stacked. From each to the next, log ν gains the growth of the logit, with a row of
    `offsets`: less a centre, less a normalisation, and within a limit. The fit adds the terms of its `basis`, times the
    `coefficients`.
    """

    network: nn.Module
    variables: Any
    offsets: np.ndarray
    encoding: Encoding
    names: tuple[str, ...] | int  # or the number of features, if they are matched by position
    optional: tuple[str, ...]
    scale: float
    mean_prior: float
    basis: Basis | None
    coefficients: np.ndarray | None
    given_order: tuple[str, ...] = ()  # of a plain array's columns, if that is not the order of the `names`

    def __call__(self, gen: Any, prior_weights: Any) -> np.ndarray:
        with concerning("gen"):
            events = events_of(gen, "gen", None, prior_weights, self.names)
            sample = sample_of(events, self.given_order or self.names, self.optional)
            sample = replace(sample, named=True).in_name_order() if self.given_order else sample
            prior = self.scale * sample.weights * (self.mean_prior if events.weights is None else 1)
            if not len(sample):
                return prior
            inputs = self.encoding(sample)
        batches = jax.device_put(in_batches(inputs, np.arange(len(sample)), size=1024))

        def logits(i: int) -> np.ndarray:
            static = {"apply": self.network.apply, "rows": room_for(len(prior))}
            return np.asarray(run_network(logits_of, batch_at(self.variables, i), batches, **static), float)[
                : len(prior)
            ]

        log_factor = np.zeros(len(prior))
        for i, (centre, log_norm, limit) in enumerate(self.offsets):
            log_factor += np.clip(logits(i + 1) - logits(i) - centre, -limit, limit) - log_norm
        if self.basis is not None and self.coefficients is not None:
            log_factor += self.basis.terms(features_of(inputs)).times(self.coefficients)
        return prior * np.exp(log_factor)

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A tree of arrays, and a description that JSON can hold."""
        own = type(self.network) in OWN_NETWORKS.values()
        sizes = {
            f.name: getattr(self.network, f.name) for f in fields(self.network) if f.name not in ("parent", "name")
        }
        encoding = {k: v._asdict() if isinstance(v, Scores) else v for k, v in self.encoding._asdict().items()}
        described: dict[str, Any] = {
            "collections": encoding.pop("collections"),
            "network": type(self.network).__name__,
            "sizes": sizes if own else None,
            "features": self.names,
        }
        described |= {"optional": self.optional, "scales": [self.scale, self.mean_prior], "order": self.given_order}
        fitted = {} if self.basis is None else {"basis": self.basis._asdict(), "coefficients": self.coefficients}
        return {"variables": self.variables, "offsets": self.offsets, "encoding": encoding} | fitted, described

    @staticmethod
    def restored(arrays: dict[str, Any], described: dict[str, Any], model: nn.Module | None) -> "Reweighter":
        if model is None and described["sizes"] is None:
            raise InputError(f"was made with the module {described['network']}; pass one as model=")
        if model is None:
            model = OWN_NETWORKS[described["network"]](**{k: _tupled(v) for k, v in described["sizes"].items()})
        parts = arrays["encoding"]
        encoding = Encoding(**parts | {name: Scores(**parts[name]) for name in ("features", "particles")})
        encoding = encoding._replace(collections=tuple(map(_tupled, described.get("collections", ()))))
        names, optional = _tupled(described["features"]), _tupled(described["optional"])
        offsets, (scale, mean_prior) = arrays["offsets"], described["scales"]
        if offsets.shape[1] == 2:  # format 1 stored no limits, since they followed from the iteration
            offsets = np.column_stack([offsets, np.maximum(8 / np.arange(1, len(offsets) + 1) ** 1.5, 0.7)])
        basis, coefficients = Basis(**arrays["basis"]) if "basis" in arrays else None, arrays.get("coefficients")
        stored = model, arrays["variables"], offsets, encoding, names, optional, scale, mean_prior
        return Reweighter(*stored, basis, coefficients, tuple(described.get("order", ())))


def _tupled(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
