"""Derivatives of random events, against finite differences of large samples; and the light that geometry collects."""

from dataclasses import is_dataclass, replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtpc import Detector, InputError, expected_signal, resolution, simulate, simulate_waveforms
from tests.checks import assert_close

EVENTS, DIFFERENTIATED = 65_536, 8192
# The value of each parameter, and the step of its finite difference.
PARAMETERS = {
    "x": (1.0, 0.2),
    "electrons": (3, 1),
    "depth": (4.0, 1.5),
    "electron_lifetime": (5e4, 1e4),
    "photons_per_electron": (12, 1.5),
    "stray_electrons": (0.1, 0.05),
    "yield_error": (0.15, 0.08),
    "double_pe": (0.2, 0.1),
    "threshold": (0.8, 0.2),
    "charge_spread": (0.4, 0.15),
    "afterpulses": (0.05, 0.04),
    "efficiency": (1, 0.2),
    "photons": (20, 4),
    "g1": (0.15, 0.04),
}
TYPICAL = {name: value for name, (value, _) in PARAMETERS.items()}


@pytest.fixture(scope="module")
def chamber(tmp_path_factory, make_lab):
    return Detector.load(make_lab(tmp_path_factory.mktemp("lab")))


def with_values(detector, values):
    per_tube = {name: jnp.full(10, values[name]) for name in ("threshold", "afterpulses")}
    per_tube["efficiency"] = jnp.ones(10).at[0].set(values["efficiency"])
    tubes = replace(detector.tubes, **per_tube, **{name: values[name] for name in ("double_pe", "charge_spread")})
    return replace(detector, tubes=tubes, **{name: values[name] for name in values if name in vars(detector)})


def sample_moments(count, detector, values):
    """The means, then the variances, of the total area, of a tube, of a difference of two, and of the S1."""
    event = jnp.full(count, values["x"]), 0.5, values["electrons"], values["depth"], values["photons"]
    areas, s1 = map(simulate(0, with_values(detector, values), *event).get, ("area_per_channel", "s1_area"))
    sums = jnp.stack([areas.sum(axis=1), areas[:, 0], areas[:, 1] - areas[:, 4], s1])
    return jnp.stack([sums.mean(axis=1), sums.var(axis=1)])


def typical(**changes):
    return jax.tree.map(np.float32, TYPICAL | changes)


@pytest.fixture(scope="module")
def two_arrays(tmp_path_factory, make_lab):
    """The chamber with three tubes below, of which one is dead."""
    path = make_lab(tmp_path_factory.mktemp("two_arrays"))
    with path.with_name("tubes.csv").open("a") as table:
        table.write("\nbottom,0,0\nbottom,2,0\nbottom,0,2")
    return replace(Detector.load(path).with_dead([9]), top_fraction=np.float32(0.8))


@pytest.fixture(scope="module")
def compare(two_arrays):
    """A parameter's derivative of the moments times a step, their change over that step, and the noise of that."""
    moments, fewer = (partial(sample_moments, count, two_arrays) for count in (EVENTS, DIFFERENTIATED))
    moments, jvp = jax.jit(moments), jax.jit(lambda values, along: jax.jvp(fewer, (values,), (along,))[1])

    def over(name, low, middle, high, **changes):
        low, middle, high = (typical(**changes | {name: each}) for each in (low, middle, high))
        below, above, step = np.array(moments(low)), np.array(moments(high)), jax.tree.map(np.subtract, high, low)
        return np.array(jvp(middle, step)), above - below, np.array([above[1] ** 0.5, 2 * above[1]]) / EVENTS**0.5

    return over


@pytest.mark.parametrize(
    ("name", "value", "step", "changes"),
    [
        *((name, *each, {}) for name, each in PARAMETERS.items()),
        ("depth", 9, 1.5, {"electrons": 1}),
        ("electrons", 0.5, 0.1, {"stray_electrons": 0.015}),
        ("electrons", 3000, 300, {"yield_error": 0}),
        ("stray_electrons", 0.1, 0.05, {"electrons": 3000, "yield_error": 0, "depth": 0}),
    ],
)
def test_means_and_variances_have_the_derivatives_that_the_draws_show(compare, name, value, step, changes):
    predicted, change, noise = compare(name, value - step, value, value + step, **changes)
    assert (abs(predicted - change) < 0.05 * abs(change) + 3 * noise).all() and (abs(change) > 10 * noise).any()


@pytest.mark.parametrize(("name", "step"), [("depth", 0.4), ("stray_electrons", 0.05)])
def test_a_count_that_is_certain_still_has_its_derivative(compare, name, step):
    """At the surface every electron survives, and with no strays none is drawn."""
    predicted, change, _ = compare(name, 0, 0, step, depth=0, stray_electrons=0, electrons=8, yield_error=0)
    assert_close(predicted[:, 0], change[:, 0], rtol=0.2)


@pytest.mark.unoptimised
def test_the_gradient_is_finite_for_any_event_and_is_that_of_the_expected_signal(xenon1t):
    x, electrons, depth = np.float32([[0, 47.9, 20, 20], [0, 0.3, 25, 1e6], [0, 96.9, 0, 30]])

    def total(detector, x, electrons, depth):
        events = simulate(0, detector, jnp.tile(x, (32, 1)), 0.0, electrons[None], depth[None])
        return events["area_per_channel"].mean(axis=0).sum()

    detector = xenon1t.with_dead([5])
    found = jax.jit(jax.grad(total, (0, 1, 2, 3)))(detector, x, electrons, depth)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))
    more, mean = (expected_signal(detector, x, 0.0, electrons + step, depth).sum(axis=1) for step in (0.1, 0))
    assert_close(found[2][::2], (more - mean)[::2] / 0.1, rtol=0.02)
    assert found[0].photons_per_electron * 23 == pytest.approx(float(mean.sum()), rel=2e-3)


def test_derivatives_that_would_be_wrong_are_refused(chamber):
    def total(simulator):
        return lambda electrons: simulator(0, chamber, 0.0, 0.0, electrons)["area_per_channel"].sum()

    with pytest.raises(InputError, match="expected_waveform"):
        jax.eval_shape(jax.grad(jax.jit(total(simulate_waveforms))), 25.0)
    with pytest.raises(InputError, match="only first derivatives"):
        jax.eval_shape(jax.hessian(total(simulate)), 25.0)
    assert jax.eval_shape(jax.vmap(total(simulate_waveforms)), jnp.ones(3)).shape == (3,)


def test_replace_changes_every_part_of_a_detector(xenon1t):
    def parts(whole):
        own = [part for part in vars(whole).values() if not jax.tree_util.all_leaves([part]) and part is not None]
        return own + [inner for part in own for inner in parts(part)]

    mapped = xenon1t.with_maps(light_yield={"coordinate_system": [], "map": 1.0})
    assert len(parts(xenon1t)) >= 8 and all(map(is_dataclass, parts(xenon1t) + parts(mapped)))


@pytest.mark.unoptimised
def test_moved_tubes_collect_the_light_of_their_solid_angles(chamber, tmp_path):
    """With one array each tube's light is in proportion to h / (h² + d²)^1.5, wherever the S2 is."""
    x, y = np.float32([0, 1.5, -2, 0]), np.float32([0, 0.8, 1, 4])

    def solid_angles(height, positions):
        squares = (x[:, None] - positions[:, 0]) ** 2 + (y[:, None] - positions[:, 1]) ** 2
        return height / (height**2 + squares) ** 1.5

    drawn = np.asarray(chamber.tubes.position)
    per_steradian = 300 / solid_angles(2, drawn).sum(axis=1, keepdims=True)
    for height, positions in [(2, drawn), (1, drawn), (5, 0.8 * drawn)]:
        moved = chamber.with_geometry(height, positions)
        assert_close(expected_signal(moved, x, y, 10), per_steradian * solid_angles(height, positions), rtol=5e-3)
    saved = Detector.load(moved.save(tmp_path))
    assert_close(expected_signal(saved, x, y, 10), expected_signal(moved, x, y, 10), rtol=1e-5)
    x, y = np.random.default_rng(0).uniform(-2.8, 2.8, (2, 200))
    low, middle, high = (resolution(chamber.with_geometry(h, drawn), x, y, 10).mean() for h in (0.2, 1.2, 4))
    assert middle < 0.8 * min(low, high)


def test_an_impossible_geometry_is_refused(chamber):
    for changes, cause in [({"height": -1}, "positive"), ({"positions": np.zeros((3, 2))}, "7 top tubes")]:
        with pytest.raises(InputError, match=cause):
            chamber.with_geometry(**changes)
    with pytest.raises(InputError, match="is a map"):
        Detector.load(Path(__file__).parents[1] / "stored/1/detector").with_geometry(3.0)


def test_constant_arguments_are_checked_inside_a_trace_and_in_double_precision(xenon1t):
    def events(x):
        moved = xenon1t.with_geometry(positions=xenon1t.tubes.position)
        return simulate(0, xenon1t, x, 0.0, 25, photons=50) | simulate_waveforms(0, moved, x, 0.0, 25)

    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        assert {"s1_area", "waveforms"} <= jax.eval_shape(events, 1.0).keys()
