"""A trained neural posterior, and its file."""

import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.serialization import to_state_dict
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxtpc.errors import InputError
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.npe.amortised import TrainedPosterior, posterior_of
from jaxtpc.inference.npe.density import MixtureDensityNetwork
from jaxtpc.inference.npe.regression import RidgeRegression
from jaxtpc.inference.npe.standardisation import AsinhStandardiser
from jaxtpc.inference.npe.training_range import TrainingRange
from jaxtpc.inference.posterior import Posterior
from jaxtpc.inference.prior_descriptions import described, rebuilt
from jaxtpc.inference.prior_parts import Priors
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import observed_summary
from jaxtpc.io.arrays import read_archive, write_archive
from jaxtpc.io.files import reading
from jaxtpc.parallel.keys import Key, key_of

KIND = "neural-posterior"
PARTS: dict[str, Any] = {
    "summary_standardiser": AsinhStandardiser,
    "point_standardiser": AsinhStandardiser,
    "regression": RidgeRegression,
    "training_range": TrainingRange,
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NeuralPosterior:
    """A trained posterior network, as `train_npe` and `fit_npe` return it. It is a pytree."""

    fit: TrainedPosterior
    layout: Layout = field(metadata={"static": True})
    summary: Summary = field(metadata={"static": True})

    def posterior(self, key: Key, observed: Any) -> Posterior:
        """10,000 samples for one observation, without simulating. Use `vmap` for many."""
        return posterior_of(key_of(key), self.fit, observed_summary(self.summary, observed, self.layout))

    def save(self, path: str | Path) -> None:
        """Write an `.npz` file of plain arrays, atomically. NumPyro's usual priors are saved by name and parameters."""
        parts = {name: part for name, part in self.fit._asdict().items() if name not in ("prior", "density")}
        arrays = flatten_dict(to_state_dict(parts), sep="/") | {
            "log_prior": _log_prior(self.fit.prior, self.fit.examples)
        }
        if (response := _response(self.summary, self.layout)) is not None:
            arrays["summary_response"] = response
        metadata = {
            "kind": KIND,
            "prior": described(self.fit.prior.parts),
            "density": asdict(self.fit.density),
            "layout": self.layout._asdict(),
            "summary": _name(self.summary),
        }
        write_archive(Path(path), arrays, metadata)

    @staticmethod
    def load(path: str | Path, *, prior: Priors | None = None, summary: Summary = None) -> "NeuralPosterior":
        """Read what `save` wrote. A file holds no code, so give the `summary` that the network was trained with,
        under the same name, and the `prior` if it is your own. Both are checked by their values."""
        with reading(Path(path)):
            arrays, metadata = read_archive(Path(path))
            if metadata.get("kind") != KIND:
                raise InputError("was not written by NeuralPosterior.save")
            try:
                return _loaded(arrays, metadata, prior, summary)
            except (KeyError, TypeError, AttributeError) as error:
                raise InputError(f"is damaged ({error!r}); save it again") from error


def _loaded(
    arrays: dict[str, Any], metadata: dict[str, Any], given: Priors | None, summary: Summary
) -> NeuralPosterior:
    if metadata["summary"] not in (None, _name(summary)):
        raise InputError(f"was trained with the summary {metadata['summary']!r}; give it to load as summary=")
    if summary is not None and metadata["summary"] is None:
        raise InputError("was trained with no summary; leave it out")
    if given is None and metadata["prior"] is None:
        raise InputError("was trained with a prior of your own; give it to load as prior=")
    prior, log_prior = Prior.of(rebuilt(metadata["prior"]) if given is None else given), arrays.pop("log_prior")
    examples = arrays["examples"]
    if prior.dim != examples.shape[1] or not np.allclose(_log_prior(prior, examples), log_prior, atol=1e-3):
        raise InputError("was trained with another prior; give that one")
    density, layout = (
        {name: _hashable(value) for name, value in metadata[each].items()} for each in ("density", "layout")
    )
    if (saved := arrays.pop("summary_response", None)) is not None:
        found = _response(summary, Layout(**layout))
        if found is None or not np.allclose(found, saved, rtol=1e-3, atol=1e-5, equal_nan=True):
            raise InputError(
                f"was trained with a summary {metadata['summary']!r} that gave other values; give that one"
            )
    parts = unflatten_dict(jax.device_put(arrays), sep="/")
    parts |= {name: kind(**parts[name]) for name, kind in PARTS.items()}
    return NeuralPosterior(
        TrainedPosterior(prior, density=MixtureDensityNetwork(**density), **parts), Layout(**layout), summary
    )


def _response(summary: Summary, layout: Layout) -> np.ndarray | None:
    """What the summary makes of made-up data. None if it cannot read them, as when it takes a path, or is random."""
    if summary is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            first, second = (layout.vector(summary, layout.made_up()) for _ in range(2))
    except Exception:
        return None
    return first if np.array_equal(first, second, equal_nan=True) else None


def _name(summary: Summary) -> str | None:
    return None if summary is None else getattr(summary, "__name__", type(summary).__name__)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


_log_prior = jax.jit(jax.vmap(Prior.log_prob, (None, 0)))
