"""Z+jet events from Delphes's ROOT output, with Z → μμ: the leading jet's particles and the Z, at both levels."""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError, concerning
from jaxtpc.io.columns import Fields
from jaxtpc.io.root import read_collections
from jaxtpc.jets.momenta import direction_of, four_momentum, mass_of
from jaxtpc.jets.observables import OBSERVABLES, observables_where
from jaxtpc.jets.particles import Particles

Z_MASS, Z_WINDOW = 91.19, (50, 130)
MOMENTUM = ["e", "px", "py", "pz"]
COLLECTIONS = {
    "Event": ["Number", "Weight"],
    "Particle": ["fUniqueID", "PID", "Status", "PT", "Rapidity", "Phi", "Mass"],
    "EFlowTrack": ["fUniqueID", "PID", "Charge", "PT", "Eta", "Phi"],
    "EFlowPhoton": ["fUniqueID", "ET", "Eta", "Phi"],
    "EFlowNeutralHadron": ["fUniqueID", "ET", "Eta", "Phi"],
    "GenJet": ["Constituents"],
    "Jet": ["Constituents"],
}


def read_delphes(path: Path, cross_section: float | None = None) -> Fields:
    """The fields of docs/files.md, for every event that has a Z and a jet at either level.

    `cross_section` is that of all the file's events, in pb. The one that Delphes stores is unreliable.
    """
    if cross_section is not None and not 0 < cross_section < np.inf:
        raise InputError(f"the cross-section is {cross_section:g}; give a positive number of pb")
    parts, total = [], 0.0
    for tables in read_collections(path, "Delphes", COLLECTIONS):
        events = tables["Event"]
        with concerning(path):
            gen = _level(_stable_particles(tables["Particle"]), tables["GenJet"], len(events))
            sim = _level(_particle_flow(tables), tables["Jet"], len(events))
            kept = gen["passes"] | sim["passes"]
            copied = {"event": events.Number.to_numpy()[kept], "weight": events.Weight.to_numpy(float)[kept]}
            parts.append(copied | _stored("gen", gen, kept) | _stored("sim", sim, kept))
        total += events.Weight.sum()
    if not sum(len(part["event"]) for part in parts):
        raise InputError(f"{path}: no event has both a jet and two muons near the Z's mass; give Z → μμ events")
    fields = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if cross_section is not None:
        fields["cross_section"] = np.array(cross_section * fields["weight"].sum() / total)
    return fields | {"observable_names": np.array(OBSERVABLES)}


def _stable_particles(record: pd.DataFrame) -> pd.DataFrame:
    return record[record.Status == 1].rename(columns={"Rapidity": "y"})


def _particle_flow(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """All massless. A detector tells no charged hadron from another, though Delphes stores which it was."""
    tracks = tables["EFlowTrack"]
    kinds = [
        tracks.assign(PID=tracks.PID.where(abs(tracks.PID).isin([11, 13]), 211 * tracks.Charge)),
        tables["EFlowPhoton"].assign(PID=22),
        tables["EFlowNeutralHadron"].assign(PID=130),
    ]
    return pd.concat(kind.rename(columns={"ET": "PT", "Eta": "y"}) for kind in kinds).assign(Mass=0.0)


def _level(objects: pd.DataFrame, jets: pd.DataFrame, count: int) -> Fields:
    """The jet is the sum of its particles, so it has neither the card's calibration nor the Z's muons."""
    objects = objects[["entry", "fUniqueID", "PID", "PT", "y", "Phi", "Mass"]].reset_index(drop=True)
    objects[MOMENTUM] = four_momentum(*objects[["PT", "y", "Phi", "Mass"]].to_numpy(float).T).T
    z, muons = _z_of(objects, count)
    members = jets.rename(columns={"Constituents": "fUniqueID", "subentry": "jet"})[["entry", "jet", "fUniqueID"]]
    members = members.merge(objects.assign(from_z=objects.index.isin(muons)), "left", ["entry", "fUniqueID"])
    if members.PT.isna().any():
        raise InputError(
            "a jet has a constituent that is not stored; cluster particle flow, and write all its branches"
        )
    members = members[~members.from_z.astype(bool) & members.entry.isin(np.flatnonzero(z[0]))]
    sums = members.groupby(["entry", "jet"], as_index=False)[MOMENTUM].sum()
    leading = sums.loc[np.hypot(sums.px, sums.py).groupby(sums.entry).idxmax()]
    members = members.merge(leading[["entry", "jet"]]).sort_values(["entry", "PT"], ascending=[True, False])

    passes, event = np.isin(np.arange(count), leading.entry), members.entry.to_numpy(int)
    jet, boson = np.zeros((2, count, 4))
    for table, momentum in ((jet, leading[MOMENTUM].to_numpy(float).T), (boson, z[:, passes])):
        table[passes] = np.column_stack([*direction_of(momentum), mass_of(momentum)])
    delta_phi = (members.Phi - jet[event, 2] + np.pi) % (2 * np.pi) - np.pi
    particles = np.column_stack([members.PT, members.y - jet[event, 1], delta_phi, members.PID])
    return {
        "passes": passes,
        "particles": particles,
        "counts": np.bincount(event, minlength=count),
        "jet": jet,
        "z": boson,
    }


def _z_of(objects: pd.DataFrame, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The momentum (4, events) of the pair of opposite muons nearest the Z's mass, or 0; and those muons' rows."""
    first, second = (objects[pid == objects.PID].reset_index()[["entry", "index"]] for pid in (13, -13))
    pairs = first.merge(second, on="entry")
    momentum = (objects.loc[pairs.index_x, MOMENTUM].to_numpy() + objects.loc[pairs.index_y, MOMENTUM].to_numpy()).T
    mass = pd.Series(mass_of(momentum))
    near = abs(mass - Z_MASS)[mass.between(*Z_WINDOW)]
    best = near.groupby(pairs.entry).idxmin().to_numpy(int)
    z = np.zeros((4, count))
    z[:, pairs.entry[best].to_numpy(int)] = momentum[:, best]
    return z, pairs.loc[best, ["index_x", "index_y"]].to_numpy().ravel()


def _stored(level: str, found: Fields, kept: np.ndarray) -> Fields:
    particles = Particles(found["particles"], found["counts"][kept])
    passes, jet, z = found["passes"][kept], found["jet"][kept].astype(np.float32), found["z"][kept].astype(np.float32)
    own = {
        "particles": particles.values[:, :3],
        "pid": found["particles"][:, 3].astype(np.int32),
        "counts": particles.counts.astype(np.int32),
        "jet": jet,
        "z": z,
        "observables": observables_where(passes, particles, jet, z, massless=level == "sim").astype(np.float32),
    }
    return {f"passes_{level}": passes} | {f"{level}_{name}": values for name, values in own.items()}
