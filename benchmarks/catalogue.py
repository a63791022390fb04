"""All that can be measured. Each part is a function from a `Bench` to the rows of one table."""

from typing import NamedTuple


class Part(NamedTuple):
    """`home` is a module and its function. With `wall`, the part is timed by the wall clock and has the machine to
    itself. With `warm`, compiling is not measured, so it uses your own caches. `seconds` is roughly what it takes."""

    home: str
    about: str
    seconds: int = 300
    wall: bool = False
    warm: bool = False


def _warm(home: str, about: str, seconds: int, wall: bool = False) -> Part:
    return Part(f"headline.{home}", about, seconds, wall, warm=True)


HEADLINE = {
    "scan": _warm("tools.likelihood", "likelihood beside a NumPy scan", 50),
    "single": _warm("tools.single", "the same for single electrons", 30),
    "neural": _warm("tools.neural", "npe beside a NumPy scan", 170),
    "elfi-bolfi": _warm("tools.elfi_bolfi", "bolfi beside ELFI", 260),
    "elfi-smc": _warm("tools.elfi_smc", "abc_pmc beside ELFI", 35),
    "waveforms": _warm("tools.waveforms", "waveforms beside pax's published time", 25),
    "mlp": _warm("tools.mlp", "the Z+jet unfolding beside Keras", 160),
    "pfn": _warm("tools.pfn", "the same with particles", 180),
    "energy": _warm("features.energy", "energy and p_fiducial beside plain likelihood", 60),
    "two-site": _warm("features.two_site", "two-site beside plain likelihood", 70),
    "memory": _warm("features.memory", "pfn on two million jets", 400),
    "first-likelihood": Part("headline.first_runs.first_likelihood", "a first run beside the first release's", 35),
    "first-bolfi": Part("headline.first_runs.first_bolfi", "the same for bolfi", 120),
    "first-unfold": Part("headline.first_runs.first_unfold", "the same for unfold", 35),
    "demo": Part("headline.first_runs.demo", "the same for the demo, on two cores", 150, wall=True),
    "cores-likelihood": _warm("cores.cores_likelihood", "a long command on two cores and on one", 50, wall=True),
    "cores-npe": _warm("cores.cores_npe", "the same for npe", 50, wall=True),
    "cores-bolfi": _warm("cores.cores_bolfi", "the same for bolfi", 90, wall=True),
    "cores-simulate": _warm("cores.cores_simulate", "the same for simulate", 35, wall=True),
}
DETAILS = {
    name: Part(f"parts.{name}.rows", about, wall=name == "commands")
    for name, about in {
        "likelihood": "likelihood and the baselines, from one event to a million",
        "npe": "the neural posterior of a detector",
        "bolfi": "bolfi and abc on TPC events",
        "tubes": "detectors of 7, 248 and 494 tubes",
        "simulation": "areas and waveforms",
        "calibration": "a small chamber and XENON1T",
        "inference": "bolfi, abc_pmc and npe on any simulator, beside ELFI, pyABC and sbi",
        "omnifold": "the Z+jet unfolding, beside Keras and the omnifold package",
        "scaling": "unfolding 10,000 to 2 million jets, and 2 to 50 features",
        "files": "reconstructing from each file format",
        "commands": "cold and warm commands on small files",
    }.items()
}
ACCELERATOR = Part("parts.accelerator.rows", "check accuracy and speed on the device that JAX finds", wall=True)
PARTS = HEADLINE | DETAILS | {"accelerator": ACCELERATOR}
GROUPS = {"headline": HEADLINE, "details": DETAILS}
