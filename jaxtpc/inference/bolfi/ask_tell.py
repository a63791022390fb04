"""BOLFI for simulators that JAX cannot run: it proposes parameters, and is told what they gave."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc.errors import InputError
from jaxtpc.inference.bolfi.api import State, conclude, init, proposed, strategy_for
from jaxtpc.inference.discrepancies import Discrepancy
from jaxtpc.inference.evidence import Evidence
from jaxtpc.inference.layout import Layout, Summary
from jaxtpc.inference.posterior import Posterior
from jaxtpc.inference.prior_parts import Priors
from jaxtpc.inference.priors import Prior
from jaxtpc.inference.problem import observed_summary, summaries_of, usable
from jaxtpc.inference.tracing import compiled
from jaxtpc.io.arrays import read_archive, write_archive
from jaxtpc.io.files import reading
from jaxtpc.parallel.keys import Key, key_of, philox_key

KIND = "ask-tell"


class AskTell:
    """The default BOLFI, with an ask-and-tell interface. The arguments are those of `bolfi`; `summary` may
    be plain Python. `theta` and `summaries` hold all that it has been told.

    >>> import numpyro.distributions as dist
    >>> search = AskTell(jax.random.key(0), dist.Uniform(-5, 5), observed=1.0, max_simulations=60)
    >>> theta = search.ask(4)
    >>> search.tell(theta, [np.random.default_rng().normal(row, 0.1) for row in theta])
    >>> search.remaining
    56
    """

    def __init__(
        self,
        key: Key,
        prior: Priors,
        observed: Any,
        *,
        max_simulations: int = 300,
        summary: Summary = None,
        discrepancy: str | Discrepancy | None = None,
        acquisition: str = "lcb",
    ) -> None:
        self._summary, self._layout = summary, Layout.of(summary, observed, is_observed=True)
        vector = observed_summary(summary, observed, self._layout)
        self._strategy = strategy_for(prior, vector, discrepancy, max_simulations, acquisition, "default")
        self._key, self._asked, self._outstanding = philox_key(key_of(key)), 0, 0
        self.theta, self.summaries = np.zeros((0, self._strategy.prior.dim)), np.zeros((0, len(vector)))

    @property
    def remaining(self) -> int:
        """How many more results `max_simulations` allows."""
        return self._strategy.max_simulations - len(self.theta)

    def ask(self, count: int | None = None) -> np.ndarray:
        """Parameters to simulate, as (count, dim): by default a sixth of `max_simulations`, and never more than
        it leaves. Asking again before telling gives other ones."""
        strategy, available = self._strategy, self.remaining - self._outstanding
        if count is not None and count < 1:
            raise InputError(f"count is {count}; ask for one or more")
        if available <= 0:
            remedy = "tell the results that are still out, with None for any lost" if self.remaining else "raise it"
            raise InputError(f"all of max_simulations, {strategy.max_simulations}, are asked for; {remedy}")
        count = min(count or strategy.batch, available)
        state = self._fitted() if len(self.theta) >= strategy.initial else self._blank()
        keys = [jax.random.fold_in(self._key, self._asked + start) for start in range(0, count, strategy.batch)]
        random = np.random.default_rng(np.asarray(jax.random.key_data(keys[0])))
        self._asked, self._outstanding = self._asked + count, self._outstanding + count
        batches = [random.permutation(np.asarray(compiled(proposed)(strategy, state, key))) for key in keys]
        return np.concatenate(batches, dtype=float)[:count]

    def tell(self, theta: Any, results: Iterable[Any]) -> None:
        """Add a result for each row of `theta`, which need not come from `ask`. None or NaN marks a failure."""
        rows, dim = summaries_of(results, self._summary, self._layout), self._strategy.prior.dim
        theta = np.asarray(theta, float)
        theta = theta[:, None] if theta.ndim == dim == 1 else theta
        if theta.shape != (len(rows), dim) or not np.isfinite(theta).all():
            raise InputError(f"theta has shape {theta.shape}; for these results it must be finite and {len(rows), dim}")
        if len(theta) > self.remaining:
            raise InputError(f"{len(theta)} results are more than the {self.remaining} that max_simulations leaves")
        self.theta, self.summaries = np.concatenate([self.theta, theta]), np.concatenate([self.summaries, rows])
        self._outstanding = max(self._outstanding - len(theta), 0)

    def posterior(self) -> Posterior:
        """From the results so far."""
        if len(self.theta) <= (least := self._strategy.fewest):
            raise InputError(f"{len(self.theta)} results are too few for a posterior; tell more than {least}")
        return usable(compiled(conclude)(self._strategy, self._fitted(), self._key))

    def save(self, path: str | Path) -> None:
        """Write the results so far to an `.npz` file, atomically."""
        fields = {"theta": self.theta, "summaries": self.summaries, "observed": np.asarray(self._strategy.observed)}
        write_archive(
            Path(path), fields | {"log_prior": self._log_prior(self.theta)}, {"kind": KIND, "asked": self._asked}
        )

    def resume(self, path: str | Path) -> "AskTell":
        """Take up what `save` wrote. With the same arguments, the run goes on as if it had never stopped."""
        with reading(Path(path)):
            fields, metadata = read_archive(Path(path))
            if metadata.get("kind") != KIND:
                raise InputError("was not written by AskTell.save")
            saved, observed = fields["observed"], np.asarray(self._strategy.observed)
            same = saved.shape == observed.shape and np.allclose(saved, observed, atol=0)
            if not same or fields["theta"].shape[1] != self._strategy.prior.dim:
                raise InputError("is for another observation, summary or number of parameters")
            if not np.allclose(fields["log_prior"], self._log_prior(fields["theta"]), atol=1e-3):
                raise InputError("is for another prior; to use its results anyway, tell its 'theta' and 'summaries'")
            if len(fields["theta"]) > self._strategy.max_simulations:
                raise InputError(f"holds {len(fields['theta'])} results; raise max_simulations")
        self.theta, self.summaries = fields["theta"], fields["summaries"]
        self._asked, self._outstanding = metadata["asked"], 0
        return self

    def _log_prior(self, theta: np.ndarray) -> np.ndarray:
        """At the first few points: enough to know the prior again."""
        return np.array([compiled(Prior.log_prob)(self._strategy.prior, row) for row in theta[:4]])

    def _blank(self) -> State:
        return compiled(init)(self._strategy)

    def _fitted(self) -> State:
        """From a cold start, so that the evidence is all there is to save."""
        return compiled(State.learnt)(self._strategy, self._blank().fitter, self._evidence(), True)

    def _evidence(self) -> Evidence:
        spare = (0, self.remaining), (0, 0)
        theta, summaries = np.pad(self.theta, spare, "edge" if len(self.theta) else "constant"), self.summaries
        full = self._strategy.evidence_of(
            jnp.asarray(theta), jnp.asarray(np.pad(summaries, spare, constant_values=np.nan))
        )
        return full._replace(filled=jnp.int32(len(self.theta)))
