"""NumPy's evaluation of a traced program, against XLA's."""

import pickle
from contextvars import Context

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxtpc import reconstruct
from jaxtpc.detector.simulation.sources import uniform_source
from jaxtpc.interpreter.translation import translated
from jaxtpc.parallel.events import expecting
from tests.checks import answered, assert_close

X = np.random.default_rng(0).normal(0, 2, (3, 4, 5)).astype("f")
INDEX = np.array([[0, 3], [-7, 9], [2, -1]], np.int32)


def elementwise(x, index):
    names = "abs ceil cos exp expm1 floor log log1p sign sin sqrt square tanh isfinite rint negative".split()  # noqa: SIM905
    odd = jnp.array([np.nan, np.inf, -1e20, -2.5, 0.5, 2.5], np.float32)
    return (
        [getattr(jnp, name)(x) for name in names],
        [function(x) for function in (lax.rsqrt, lax.logistic, lax.erf, lax.erfc, jax.scipy.stats.norm.cdf)],
        [
            x**3,
            x**-2,
            x**0,
            abs(x) ** x,
            x % 1.5,
            jnp.arctan2(x, x[::-1]),
            lax.clamp(-1.0, x, 1.0),
            (x > 0) ^ ~(x <= 1),
        ],
        [lax.div(index, 2), lax.rem(index, 2), index // 2, lax.select_n(index % 3, index, -index, 2 * index)],
        [odd.astype(np.int32), lax.round(odd), jnp.maximum(odd, 0), lax.bitcast_convert_type(x, np.int32)],
    )


def along_axes(x, index):
    return (
        [x.sum((0, 2)), x.prod(1), x.max(0), x.min(), (x > 0).any(1), (x > 0).all(2), index.sum(), x.argmin(1)],
        [x.argmax(2), x.cumsum(1), lax.cumprod(x, 2, reverse=True), lax.cummax(x), lax.top_k(abs(jnp.round(x)), 3)],
        [jnp.einsum("abc,dbc->bda", x, x[:2]), jnp.einsum("abc,ad->dcb", x, x[:, 0]), x[0, 0] @ x[1, 1]],
        jax.vmap(lambda row: lax.pmax(row, "rows") - lax.pmin(row, "rows"), axis_name="rows")(x),
    )


def indexed(x, index):
    return (
        [x[::2, 1:, ::-1], x.reshape(6, 10).T, lax.reshape(x, (60,), (2, 0, 1)), jnp.split(x, [1, 3], 2), jnp.eye(3)],
        [jnp.stack([*x], 1), jnp.concatenate([x, x], 2), lax.pad(x, 7.0, [(1, 0, 1), (-1, 2, 0), (0, -2, 2)])],
        [x.at[:, index].get(mode=mode) for mode in ("clip", "fill")],
        [x.at[index, :, index].get(mode="clip"), jnp.take_along_axis(x[0, :3], index, 1)],
        jax.vmap(lambda plane, at: lax.dynamic_slice(plane, at, (2, 3)))(x, index),
        [lax.dynamic_slice(x[0], index[1], (2, 2)), lax.dynamic_update_slice(x[0], x[1, :2, :2], index[1])],
    )


def looped(x, index):
    def halved(row):
        return lax.while_loop(
            lambda state: abs(state[0]).max() > 0.3, lambda state: (state[0] / 2, state[1] + 1), (row, 0)
        )

    def step(total, plane):
        inner = lax.fori_loop(0, index[0, 1], lambda _, value: value * x[0] / 9 + plane, total)
        return lax.cond(plane.sum() > 0, lambda: inner, lambda: -total), (total.sum(), x[1])

    return jax.vmap(halved)(x[0]), [lax.scan(step, x[0], x, reverse=reverse) for reverse in (False, True)]


@pytest.mark.unoptimised
@pytest.mark.parametrize("function", [elementwise, along_axes, indexed, looped])
def test_a_stored_routine_gives_what_xla_does(function):
    with jax.numpy_dtype_promotion("standard"):
        routine = pickle.loads(pickle.dumps(translated((jitted := jax.jit(function)).trace(X, INDEX))))
        ours, xlas = routine(X, INDEX), jitted(X, INDEX)
    assert jax.tree.structure(ours) == jax.tree.structure(xlas)
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(xlas), strict=True):
        np.testing.assert_allclose(found, np.asarray(expected), 2e-5, 1e-6, strict=True)


def test_a_program_that_draws_is_left_to_xla():
    assert translated(jax.jit(lambda seed: jax.random.normal(jax.random.key(seed))).trace(0)) is None


def test_only_what_changes_stays_in_a_loop():
    def summed(x):
        return lax.fori_loop(0, 3, lambda _, total: total * jnp.exp(x) * jnp.exp(x), jnp.sin(x)), jnp.cos(x)

    steps = translated(jax.jit(lambda x: summed(x)[0]).trace(X)).block.steps
    assert [step.primitive for step in steps] == ["sin", "exp", "scan"]
    assert [step.primitive for step in steps[-1].blocks[0].steps] == ["add", "mul", "mul"]


def test_a_small_file_gets_the_table_of_the_compiled_programs(xenon1t):
    """For dim and bright events, half of them with dead tubes that nobody has declared."""
    events = uniform_source(0, xenon1t, 1000, (1, 3000), (0, 90))
    events["area_per_channel"][:300] = uniform_source(1, xenon1t, 300, (1, 3))["area_per_channel"]
    events["area_per_channel"][::2, ::9] = 0
    compiled = answered(Context().run(reconstruct, events, fiducial_radius=40), 0.97)
    with expecting(1000):
        interpreted = reconstruct(events, fiducial_radius=40)
    assert interpreted.status.equals(compiled.status)
    ours, xlas = (table[compiled.status == "ok"].drop(columns="status") for table in (interpreted, compiled))
    gap = abs(ours - xlas) / (1 + abs(xlas))
    assert_close(gap.quantile(0.99), 0, atol=1e-3)  # rounding can tip a threshold of the screening
    assert_close((ours.x - xlas.x) / xlas.x_sd, 0, atol=0.2)
