import jax
import jax.numpy as jnp
import numpy as np

from jaxtpc import PFN
from jaxtpc.nn.batches import Inputs, in_batches
from jaxtpc.nn.training import Schedule, train
from tests.checks import assert_close


def jets(counts):
    random, total = np.random.default_rng(0), np.sum(counts)
    fields = random.normal(size=(len(counts), 2)), random.normal(size=(total, 3)), random.random(total)
    return Inputs(*(field.astype("f4") for field in fields), np.asarray(counts))


def test_the_packed_pfn_equals_a_sum_over_each_jet():
    inputs, network = jets([3, 0, 40, 1, 0, 7, 2]), PFN(phi=(4,), widths=(), pt_weighted=1)
    batches = in_batches(inputs, np.array([4, 2, 0, 6, 1, 3, 5]), size=3)
    variables = network.init(jax.random.key(0), batches.at(0))
    variables = jax.tree.map(lambda leaf: leaf + 0.5, variables)
    phi, head = variables["params"]["Dense_0"], variables["params"]["MLP_0"]["Dense_0"]
    each = np.maximum(inputs.particles @ np.asarray(phi["kernel"]) + np.asarray(phi["bias"]), 0)
    each *= np.where(np.arange(4) < 1, 3 * inputs.share[:, None], 0.1)
    latent = [part.sum(axis=0) for part in np.split(each, np.cumsum(inputs.counts)[:-1])]
    expected = np.column_stack([latent, inputs.features]) @ np.asarray(head["kernel"])[:, 0] + 0.5
    found = jax.device_put(batches).fill(jnp.zeros(7), lambda _, batch: network.apply(variables, batch).ravel())
    assert_close(found, expected, rtol=1e-5)


def test_one_huge_jet_adds_only_its_own_particles():
    counts = np.random.default_rng(0).poisson(10, 20_000)
    counts[77] = 1000
    batches = in_batches(jets(counts), np.arange(len(counts)), size=256)
    assert batches.inputs.batch.share[: batches.count].size < 1.05 * counts.sum()
    assert batches.rows[: batches.count].size < 1.15 * len(counts)
    np.testing.assert_array_equal(batches.rows[batches.rows < len(counts)], np.arange(len(counts)))


def test_training_stops_early_and_keeps_the_best_epoch():
    schedule = Schedule(epochs=100, patience=3, learning_rate=0.1, one_cycle=False)
    fitted, losses = train(jax.random.key(0), lambda m, x: (x - m) ** 2, 0.0, jnp.array([50.0]), jnp.ones(1), schedule)
    assert abs(fitted - 1) < 0.05  # Adam moves 0.1 an epoch, past the validation set's optimum
    assert np.isfinite(losses[:, 1]).sum() == 10 + 3
