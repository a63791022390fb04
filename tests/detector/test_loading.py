import bz2
import gzip
import json

import jax
import numpy as np
import pandas as pd
import pytest

from jaxtpc import Detector, InputError
from tests.checks import assert_close

AXIS = np.linspace(-4, 4, 21)
GRID = [["x", [-4, 4, 21]], ["y", [-4, 4, 21]]]
POINTS = np.stack(np.meshgrid(AXIS, AXIS, indexing="ij"), -1).reshape(-1, 2)
SCATTERED = np.random.default_rng(0).uniform(-4, 4, (500, 2))


def with_map(lab_file, key, content, name="map.json"):
    text = json.dumps(content, default=np.ndarray.tolist).encode()
    (lab_file.parent / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    lab_file.write_text(f'{key}_map = "{name}"\n' + lab_file.read_text().split("[" + key)[0])
    return Detector.load(lab_file)


def plane(points):
    return 1 + 0.05 * points[:, 0] - 0.02 * points[:, 1]


@pytest.mark.parametrize(
    "content",
    [
        {"coordinate_system": GRID, "map": plane(POINTS).reshape(21, 21)},
        {"coordinate_system": POINTS[:, ::-1], "map": plane(POINTS[:, ::-1])},
        {"coordinate_system": POINTS.reshape(21, 21, 2), "map": plane(POINTS).reshape(21, 21)},
        {"coordinate_system": SCATTERED, "map": plane(SCATTERED)},
        {"coordinate_system": [GRID[0], ["y", [-4, 4, 11]]], "map": plane(POINTS).reshape(21, 21)[:, ::2].T},
        {"coordinate_system": GRID[::-1], "map": plane(POINTS).reshape(21, 21).T},
        {"coordinate_system": [["Y [cm]", [-4, 4, 21]], ["x_cm", [-4, 4, 21]]], "map": plane(POINTS[:, ::-1])},
        {"coordinate_system": POINTS[21:], "map": plane(POINTS[21:]).reshape(20, 21).T},
        {
            "x": POINTS[:, 0].reshape(21, 21).T,
            "y": POINTS[:, 1].reshape(21, 21).T,
            "map": plane(POINTS).reshape(21, 21).T,
        },
        {"coordinate_system": 2.5 * POINTS, "map": plane(2.5 * POINTS)},
        {"coordinate_system": [["x", [-3, 3, 2]], ["y", [-3, 3, 2]]], "map": [[0.91, 0.79], [1.21, 1.09]]},
        {"coordinate_system": GRID, "map": np.round(1000 * plane(POINTS)), "quantized": 0.001},
        {"coordinate_system": GRID, "map": np.where(np.hypot(*POINTS.T) > 4, np.nan, plane(POINTS))},
        {"coordinate_system": GRID, "map": np.where(np.hypot(*POINTS.T) > 4, 0, plane(POINTS))},
    ],
)
def test_every_layout_of_a_map_gives_the_same_values(lab_file, content):
    detector = with_map(lab_file, "light_yield", content, "map.json.gz")
    points = np.array([[1.3, -2.1], [2.8, 2.8]])
    assert_close(jax.vmap(detector.photons)(*points.T), 30 * plane(points), rtol=2e-3)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"coordinate_system": [], "map": 2, "name": "pax's placeholder"}, 2),
        ({"points": [], "map": 2}, 2),
        ({"coordinate_system": [["r", [0, 4, 2]]], "map": [1, 3]}, 2.25),
        ({"coordinate_system": [[-4], [4]], "map": [1, 3]}, 2.375),
    ],
)
def test_a_map_over_one_coordinate_or_none(lab, content, expected):
    zipped = gzip.compress(json.dumps(content).encode())  # which straxen takes too
    assert lab.with_maps(light_yield=zipped).photons(1.5, 2.0) == pytest.approx(30 * expected, rel=1e-3)


def test_straxens_compressed_values_are_read(lab):
    values = np.round(1000 * plane(POINTS)).astype("i2").reshape(21, 21)
    content = {"coordinate_system": GRID, "quantized": 0.001, "compressed": ("bz2", np.int16, values.shape)}
    detector = lab.with_maps(light_yield=content | {"map": bz2.compress(values.tobytes())})
    assert detector.photons(2.0, 0.0) == pytest.approx(33)


def test_a_tube_tables_columns_are_read_in_any_spelling_or_refused(lab, lab_file):
    clean = pd.read_csv(path := lab_file.with_name("tubes.csv"))
    table = pd.DataFrame({"Array": "top", "X [mm]": 10 * clean.x_cm, "y (m)": clean.y_cm / 100, "Channel ID": range(7)})
    table.assign(is_alive=np.arange(7) != 2, alive_sr1=0)[::-1].to_csv(path)
    tubes = Detector.load(lab_file).tubes
    assert_close(tubes.position, lab.tubes.position, atol=1e-5)
    assert np.flatnonzero(tubes.alive == 0).tolist() == [2]
    for column, cause in [({"dead": 0}, "may or may not be 'alive'"), ({"gain": 1.1}, "'gain' reaches 1.1")]:
        table.assign(**column).to_csv(path)
        with pytest.raises(InputError, match=cause):
            Detector.load(lab_file)


def test_a_polar_map_is_not_taken_for_one_over_x_and_y(lab):
    with pytest.raises(InputError, match=r"runs over \(r, phi\)"):
        lab.with_maps(light_yield={"coordinate_system": [["r", [0, 4, 2]], ["phi", [-3, 3, 2]]], "map": [1] * 4})


def test_a_share_in_percent_is_converted(lab_file):
    pd.read_csv(path := lab_file.with_name("tubes.csv")).assign(**{"Afterpulses [%]": 0.5}).to_csv(path)
    assert_close(Detector.load(lab_file).tubes.afterpulses, np.full(7, 0.005))


def test_a_detector_saved_in_format_1_opens_with_the_ranges_of_that_format(lab_file):
    pd.read_csv(path := lab_file.with_name("tubes.csv")).assign(gain=1.1).to_csv(path)
    text = lab_file.read_text()
    lab_file.write_text(f"format_version = 1\ndrift_offset = 10\nelectron_lifetime = 2000\n{text}")
    with pytest.warns(UserWarning, match="Correct it"):
        assert Detector.load(lab_file).drift_offset == 10
    for start in ("format_version = 1\ndrift_velocity = 1.44", "format_version = 2\ndrift_offset = 10"):
        lab_file.write_text(f"{start}\n{text}")
        with pytest.raises(InputError, match="it must be"):
            Detector.load(lab_file)


def test_a_rotated_map_is_looked_up_as_straxen_does(lab):
    """It turns a position by 30° first."""
    detector = lab.with_maps(light_yield={"coordinate_system": GRID, "map": plane(POINTS), "rotated": True})
    points = np.array([1.3 - 2.1j, 2.8 + 2.8j])
    turned = points * np.exp(1j * np.pi / 6)
    expected = 30 * plane(np.column_stack([turned.real, turned.imag]))
    assert_close(jax.vmap(detector.photons)(points.real, points.imag), expected, rtol=5e-3)


def test_straxens_table_of_tubes_is_read(lab, lab_file):
    table = lab_file.with_name("tubes.csv")
    pd.read_csv(table).rename(columns={"x_cm": "x", "y_cm": "y"}).assign(i=range(7)).to_csv(table)
    np.testing.assert_array_equal(Detector.load(lab_file).tubes.position, lab.tubes.position)


def test_a_tabulated_pattern_matches_its_formula(lab, lab_file):
    table = np.asarray(jax.vmap(lab.top_light)(*POINTS.T)).reshape(21, 21, 7)
    tabulated = with_map(lab_file, "pattern", {"coordinate_system": GRID, "map": table})
    assert_close(tabulated.shares(0.7, -1.1), lab.shares(0.7, -1.1), rtol=0.02)
    with pytest.raises(InputError, match="x and y swapped"):
        lab.with_maps(pattern={"x": AXIS, "y": AXIS, "map": table.swapaxes(0, 1)})


@pytest.mark.parametrize("third_axis", [[-10, 0, 5], [10 / 1.5e-4, 0, 5]], ids=["z", "drift time"])
def test_straxens_correction_is_inverted(lab_file, third_axis):
    shift = np.hypot(*POINTS.T)[:, None] * np.linspace(0.2, 0, 5)  # true r = 1.1 x observed r at half depth
    detector = with_map(lab_file, "distortion", {"coordinate_system": [*GRID, ["z", third_axis]], "map": shift.ravel()})
    assert_close(detector.to_s2(2.2, -1.1, 5.0), [2.0, -1.0], atol=0.01)


@pytest.mark.parametrize("name", ["xenon1t", "pax_detector"])
def test_from_s2_undoes_to_s2(request, name):
    detector, random = request.getfixturevalue(name), np.random.default_rng(0)
    r, angle, depth = (
        np.linspace(0, 47.9, 500),
        random.uniform(-4, 4, 500),
        random.uniform(0, 90, 500) * (np.arange(500) % 2),
    )
    x, y = r * np.cos(angle), r * np.sin(angle)
    back = jax.vmap(detector.from_s2)(*jax.vmap(detector.to_s2)(x, y, depth), depth)
    assert_close(back, [x, y], atol=0.02)


def test_the_built_in_agrees_with_paxs_tables(xenon1t, pax_detector, pax_events):
    assert_close(xenon1t.tubes.position, pax_detector.tubes.position, atol=1e-3)
    events = pax_events("e25")
    x, y = events["x_s2"], events["y_s2"]
    formula, table = (jax.vmap(d.top_light)(x, y) / d.tubes.efficiency[None, :127] for d in (xenon1t, pax_detector))
    assert_close(formula / formula.sum(1, keepdims=True), table / table.sum(1, keepdims=True), rtol=0.01)
    assert np.std(jax.vmap(xenon1t.photons)(x, y) / jax.vmap(pax_detector.photons)(x, y)) < 0.04
    moved = jax.vmap(xenon1t.to_s2, (0, 0, None))(events["x"], events["y"], 0.0)
    assert np.hypot(moved[0] - x, moved[1] - y).mean() < 0.06


def test_a_file_changes_its_base(tmp_path):
    (tmp_path / "d.toml").write_text('base = "xenon1t"\ndead = [3]\nelectron_lifetime = 1e6\n[pattern]\nwidth = 9')
    detector = Detector.load(tmp_path / "d.toml")
    assert np.flatnonzero(detector.tubes.alive == 0).tolist() == [3]
    assert (detector.electron_lifetime, detector.pattern.width) == (1e6, 9)
    assert detector.pattern.power == pytest.approx(2.535)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("radius", "raduis", "unknown key 'raduis'; did you mean 'radius'"),
        ("width", "widht", r"\[pattern\]: unknown key 'widht'"),
        ("radius = 4.0", "", "'radius' is missing"),
        ("4.0", '"4"', "'radius' must be a number"),
        ("4.0", "-4", "'radius' is -4"),
        ("4.0", "40", "check that both are in cm"),
        ("4.0", "4,0", "cannot be read as .toml"),
        ("tubes.csv", "none.csv", "none.csv: no such file"),
        ("[pattern]", "[light_yield]\ncurvature = -2\n[pattern]", "must stay positive"),
        ("radius", "drift_velocity = 1.44e-6\nradius", "'drift_velocity' is 1.44e-06; it must be .* cm/ns"),
        ("radius", "drift_velocity = 1.44\nradius", "'drift_velocity' is 1.44; it must be .* cm/ns"),
        ("radius", "diffusion = 2.28e-8\nradius", "must be 0, or from .* cm²/s"),
        ("radius", "electron_lifetime = 1500\nradius", "no electron would survive"),
        ("10.0", "1000\ndrift_velocity = 1e-5", "an S2 from the full depth would last"),
        ("radius", "dead = [7]\nradius", "dead channel 7"),
    ],
)
def test_a_bad_detector_file_is_refused_with_its_cause(lab_file, old, new, cause):
    lab_file.write_text(lab_file.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"lab\.toml: .*{cause}"):
        Detector.load(lab_file)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"coordinate_system": GRID, "map": np.ones((21, 21, 9))}, "for 9 tubes"),
        ({"coordinate_system": 10 * POINTS, "map": np.ones((441, 7))}, "check that it is in cm"),
        ({"coordinate_system": GRID, "map": np.ones((20, 21, 7))}, "does not fit"),
        ({"coordinate_system": GRID, "values": 1}, "no map called"),
    ],
)
def test_a_map_of_another_detector_is_refused(lab_file, content, cause):
    with pytest.raises(InputError, match=rf"map\.json: .*{cause}"):
        with_map(lab_file, "pattern", content)
