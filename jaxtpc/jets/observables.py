"""The ten observables of a Z+jet event in arXiv:2105.09923.

`lha` and `width` are the angularities Σ z_i (ΔR_i / R)^β with β = 0.5 and 1 (arXiv:1408.3122), where z_i is a
particle's share of the pT. `sd_mass` and `zg` come from Soft Drop, and `n95` is the image activity.
"""

from typing import Any

import numpy as np
import pandas as pd

from jaxtpc.errors import InputError
from jaxtpc.jets.momenta import four_momentum, mass_of
from jaxtpc.jets.particles import Particles
from jaxtpc.jets.pdg import masses_of
from jaxtpc.jets.soft_drop import soft_drop

OBSERVABLES = ("m_zjet", "jet_mass", "multiplicity", "jet_pt", "z_pt", "lha", "width", "sd_mass", "zg", "n95")
RADIUS = 0.4
PIXELS = 33


def jet_observables(particles: Any, jet: Any, z: Any, *, massless: bool = False) -> pd.DataFrame:
    """Compute the ten observables of arXiv:2105.09923. `jet` and `z` are (events, 4): pT, rapidity, φ and mass, in GeV.

    A particle has the mass of its PDG id, unless it has no id or is `massless`, as at detector level.

    >>> particles = Particles([[30.0, 0.0, -0.05], [10.0, 0.0, 0.15]], counts=[2])
    >>> table = jet_observables(particles, jet=[[40, 0, 0, 3.5]], z=[[40, 0, np.pi, 91]])
    >>> table[["width", "zg", "n95"]].round(4).to_dict("list")
    {'width': [0.1875], 'zg': [0.25], 'n95': [2.0]}
    """
    particles = particles if isinstance(particles, Particles) else Particles.from_padded(particles)
    jet, z = np.asarray(jet, float), np.asarray(z, float)
    if particles.values.shape[1] < 3 or not jet.shape == z.shape == (len(particles), 4):
        raise InputError(f"particles need pT, y and φ, and the jet and the Z must each be ({len(particles)}, 4)")
    if not (good := np.isfinite(jet + z).all(axis=1)).all():
        raise InputError(f"the jet or the Z in row {good.argmin()} is not finite; remove that event")
    pt, y, phi = particles.values[:, :3].T.astype(float)
    if not (good := np.isfinite(pt + y + phi) & (pt > 0)).all():
        raise InputError(f"a particle in row {particles.event[good.argmin()]} is not finite or has no pT; remove it")
    mass = 0 * pt if massless or particles.values.shape[1] < 4 else masses_of(particles.values[:, 3])
    share, angle = particles.pt_share(), np.hypot(y, phi) / RADIUS
    columns = (
        mass_of(four_momentum(*jet.T) + four_momentum(*z.T)),
        *(jet[:, 3], particles.counts, jet[:, 0], z[:, 0]),
        *(particles.total(share * angle**power) for power in (0.5, 1)),
        *soft_drop(np.stack([pt, y, phi, mass]), particles.counts),
        _n95(particles, share, y, phi),
    )
    return pd.DataFrame(dict(zip(OBSERVABLES, columns, strict=True)), dtype=float)


def observables_where(passes: np.ndarray, particles: Particles, jet: Any, z: Any, massless: bool) -> np.ndarray:
    """(events, `OBSERVABLES`), which are 0 for an event that fails."""
    if not len(passes) == len(particles) == len(jet) == len(z):
        raise InputError("the particles' counts, the jet and the Z differ in their number of events")
    table = np.zeros((len(passes), len(OBSERVABLES)))
    table[passes] = jet_observables(particles.take(passes), jet[passes], z[passes], massless=massless)
    return table


def _n95(particles: Particles, share: np.ndarray, y: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """The fewest pixels of the jet's image that hold 95% of its pT."""
    row, column = (np.clip(np.floor((x + RADIUS) / (2 * RADIUS) * PIXELS), 0, PIXELS - 1).astype(int) for x in (y, phi))
    pixels, index = np.unique((particles.event * PIXELS + row) * PIXELS + column, return_inverse=True)
    event, content = pixels // PIXELS**2, np.bincount(index, share)
    content = content[np.argsort(event - content / 2)]  # within each event, the fullest first
    before = np.cumsum(content) - content
    needed = before - before[np.searchsorted(event, event)] < 0.95
    return np.bincount(event, needed, minlength=len(particles))
