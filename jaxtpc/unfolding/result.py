"""What an unfolding gives: weights, their history, and the function that weights new events."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.files import reading
from jaxtpc.io.tables import read_archive, write_archive
from jaxtpc.nn.batches import in_batches
from jaxtpc.nn.networks import MLP, PFN
from jaxtpc.unfolding.classifier import logits_of
from jaxtpc.unfolding.encoding import Encoding
from jaxtpc.unfolding.samples import sample_of, weights_of

OWN_NETWORKS: dict[str, type[nn.Module]] = {"MLP": MLP, "PFN": PFN}
ARRAYS = ("prior_weights", "push_weights", "pull_weights", "detector_losses", "particle_losses")


class Reweighter(NamedTuple):
    """The last particle-level network with its preprocessing. A weight is prior × exp(logit + `log_scale`)."""

    network: nn.Module
    variables: Any
    names: tuple[str, ...] | int  # or the number of features, if they are matched by position
    encoding: Encoding
    log_scale: float
    mean_prior: float


@dataclass(frozen=True)
class Unfolding:
    """All weights are in data events, with one column per simulated event.

    `push_weights` (particle level) and `pull_weights` (detector level) have a row per iteration. The losses are
    (iterations, epochs, 2): training and validation, NaN after an early stop. docs/unfolding.md has an example.
    """

    prior_weights: np.ndarray
    push_weights: np.ndarray
    pull_weights: np.ndarray
    detector_losses: np.ndarray
    particle_losses: np.ndarray
    reweighter: Reweighter
    settings: dict[str, Any]

    @property
    def weights(self) -> np.ndarray:
        """The final weights: a histogram of the particle level with them is the measurement."""
        return self.push_weights[-1]

    @property
    def effective_events(self) -> float:
        """(Σw)² / Σw²: how many unweighted events would be as precise."""
        return float(self.weights.sum() ** 2 / (self.weights**2).sum())

    def reweight(self, gen: Any, prior_weights: Any = None) -> np.ndarray:
        """The weights that other particle-level events would have had in the simulation that was unfolded.

        By default each has that simulation's mean prior weight.
        """
        network, variables, names, encoding, log_scale, mean_prior = self.reweighter
        with concerning("gen"):
            sample = sample_of(gen, names)
            prior = weights_of(prior_weights, len(sample)) * (mean_prior if prior_weights is None else 1)
            if not len(sample):
                return prior
            batches = in_batches(encoding(sample), np.arange(len(sample)), size=1024)
        return prior * np.exp(np.asarray(logits_of(network.apply, variables, batches, len(sample)), float) + log_scale)

    def save(self, path: str | Path) -> None:
        """Write everything to an `.npz` file, atomically and without a pickle."""
        network, variables, names, encoding, log_scale, mean_prior = self.reweighter
        own = type(network) in OWN_NETWORKS.values()
        sizes = (
            {f.name: getattr(network, f.name) for f in fields(network) if f.name not in ("parent", "name")}
            if own
            else None
        )
        arrays = {name: getattr(self, name) for name in ARRAYS}
        arrays |= flatten_dict({"encoding": encoding._asdict(), "variables": variables}, sep="/")
        described = {
            "network": type(network).__name__,
            "sizes": sizes,
            "features": names,
            "scales": [log_scale, mean_prior],
        }
        write_archive(Path(path), arrays, {"unfolding": described, "settings": self.settings})

    @staticmethod
    def load(path: str | Path, model: nn.Module | None = None) -> "Unfolding":
        """Read what `save` wrote. If it was made with a Flax module of your own, pass that as `model`."""
        with reading(Path(path)):
            arrays, metadata = read_archive(Path(path))
            if (described := metadata.get("unfolding")) is None:
                raise InputError("is not a saved unfolding; give a file that Unfolding.save wrote")
            if model is None and described["sizes"] is None:
                raise InputError(f"was made with the module {described['network']}; pass one as model=")
        if model is None:
            sizes = {name: tuple(size) if isinstance(size, list) else size for name, size in described["sizes"].items()}
            model = OWN_NETWORKS[described["network"]](**sizes)
        tree = unflatten_dict(arrays, sep="/")
        encoding, names = Encoding(**tree["encoding"]), described["features"]
        reweighter = Reweighter(
            model, tree["variables"], names if isinstance(names, int) else tuple(names), encoding, *described["scales"]
        )
        return Unfolding(**{name: tree[name] for name in ARRAYS}, reweighter=reweighter, settings=metadata["settings"])
