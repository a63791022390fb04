from pathlib import Path

import jax
import numpy as np
import pytest

from jaxtpc import Detector
from tests.checks import answered

DATA = Path(__file__).parents[2] / "shared" / "data"

LAB_TOML = """
radius = 4.0
drift_length = 10.0
photons_per_electron = 30
pmts = "tubes.csv"

[pattern]
width = 2.0
"""


@pytest.fixture(scope="session", autouse=True)
def train_the_pulse_network_briefly():
    from jaxtpc.reconstruction.methods.npe import pulse

    pulse.EVENTS, pulse.MOST_ELECTRONS = 2**13, 80.0


@pytest.fixture
def same_curves(monkeypatch):
    """From 6,400 events up, the networks' curves get no finer, so that samples with different cuts share a program."""
    monkeypatch.setattr("jaxtpc.unfolding.omnifold.presets.MOST_PIECES", 64)


@pytest.fixture
def traces():
    """The names of the programs that JAX has traced, lowered or compiled since the list was last cleared."""
    names = []

    def note(event, _, fun_name="", **about):
        if event.endswith(("jaxpr_trace_duration", "jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


def shared(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"the reference data are not in ../shared/data/{name}")
    return DATA / name


@pytest.fixture(scope="session")
def data():
    return shared("xenon1t")


@pytest.fixture(scope="session")
def real_data():
    return shared("xenon1t_real")


@pytest.fixture(scope="session")
def zjets():
    return shared("zjets")


@pytest.fixture(scope="session")
def sbibm():
    return shared("sbibm")


@pytest.fixture(scope="session")
def pax_detector(data):
    return Detector.load(data / "detector.toml")


@pytest.fixture(scope="session")
def pax_events(data):
    return lambda name, count=None: {
        key: values if key == "alive" else values[:count] for key, values in np.load(data / f"dev_{name}.npz").items()
    }


@pytest.fixture(scope="session")
def xenon1t():
    return Detector.load("xenon1t")


@pytest.fixture(scope="session")
def make_lab():
    """A chamber with seven tubes on top and none below."""

    def make(folder):
        ring = [f"top,{3 * np.cos(k * np.pi / 3):.4f},{3 * np.sin(k * np.pi / 3):.4f}" for k in range(6)]
        (folder / "tubes.csv").write_text("\n".join(["array,x_cm,y_cm", "top,0,0", *ring]))
        (folder / "lab.toml").write_text(LAB_TOML)
        return folder / "lab.toml"

    return make


@pytest.fixture
def lab_file(tmp_path, make_lab):
    return make_lab(tmp_path)


@pytest.fixture
def lab(lab_file):
    return Detector.load(lab_file)


@pytest.fixture(scope="session")
def coverage():
    """Among the events with an answer, of which there must be at least the share `least`."""

    def share(table, truth, name, least=0.995):
        good = (answered(table, least).status == "ok").to_numpy()
        return ((table[f"{name}_low"] <= truth[name]) & (truth[name] <= table[f"{name}_high"]))[good].mean()

    return share


@pytest.fixture(scope="session")
def errors():
    return lambda x, y, truth: np.hypot(np.asarray(x) - truth["x"], np.asarray(y) - truth["y"])
