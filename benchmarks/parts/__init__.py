"""The parts of the benchmark. Each is a module whose `rows(bench)` makes one table of docs/speed.md."""

from typing import NamedTuple


class Part(NamedTuple):
    """With `wall`, it is timed by the wall clock and wants the machine to itself."""

    about: str
    wall: bool = False


PARTS = {
    "likelihood": Part("likelihood and the baselines, beside a NumPy scan"),
    "npe": Part("the neural posterior of a detector"),
    "bolfi": Part("bolfi and abc on TPC events, beside ELFI"),
    "tubes": Part("detectors of 7, 248 and 494 tubes"),
    "simulation": Part("areas and waveforms"),
    "calibration": Part("a small chamber and XENON1T"),
    "inference": Part("bolfi, abc_pmc and npe on any simulator, beside ELFI, pyABC and sbi"),
    "omnifold": Part("the Z+jet unfolding, beside Keras and the omnifold package"),
    "scaling": Part("unfolding 10,000 to 2 million jets, and 2 to 50 features"),
    "files": Part("reconstructing from each file format"),
    "commands": Part("cold and warm commands on small files", wall=True),
    "cores": Part("two cores against one", wall=True),
    "accelerator": Part("check accuracy and speed on the device that JAX finds; run only if named", wall=True),
}
