"""A TPC with the flaws of a real one, in plain NumPy, with none of jaxtpc's code or formulas.

Its light falls exponentially, and its tubes are misplaced. A wire and a ring cast shadows, the wall reflects, and the
tubes afterpulse and saturate, each in its own way. The field pushes electrons inwards, more in some directions.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

PITCH, VELOCITY, PHOTONS, DOUBLE_PE, AFTERPULSE_AREA = 8.0, 1.2e-4, 30.0, 0.18, 5.0


@dataclass(frozen=True)
class FlawedTpc:
    rings: int = 6  # of tubes around the central one
    length: float = 90.0
    lifetime: float = 7e5
    inward: float = 0.1  # the shift from the cathode's edge, as a share of the radius
    afterpulses: float = 0.03
    ceiling: float = 2e4  # pe
    seed: int = 0

    @property
    def radius(self) -> float:
        return PITCH * (self.rings + 0.2)

    @cached_property
    def drawn(self) -> np.ndarray:
        """Where the drawing has the tubes of either array."""
        rings = [
            k * PITCH * np.exp(2j * np.pi * (np.arange(6 * k) + k / 3) / (6 * k)) for k in range(1, self.rings + 1)
        ]
        return np.concatenate([[0], *rings])

    @cached_property
    def tubes(self) -> pd.DataFrame:
        random, count = np.random.default_rng(self.seed), 2 * len(self.drawn)
        spreads = {"efficiency": 0.1, "gain": 0.07, "reach": 0.03, "ceiling": 0.15, "afterpulses": 0.4}
        tubes = pd.DataFrame({name: random.lognormal(0, spread, count) for name, spread in spreads.items()})
        tubes.loc[random.choice(count, count // 30, replace=False), "gain"] = 0
        return tubes.assign(place=np.tile(self.drawn, 2) + 0.1 * random.normal(size=(count, 2)) @ [1, 1j])

    def light(self, at: np.ndarray) -> np.ndarray:
        """Photons on each tube, for an electron whose S2 is at these complex positions."""
        at, (place, reach) = (
            at[:, None],
            (self.tubes[name].to_numpy()[: len(self.drawn)] for name in ("place", "reach")),
        )
        distance, crossing = abs(place - at), at + 0.3 * (place - at)
        wire, ring = (crossing * np.exp(0.5j)).imag - 0.3 * self.radius, abs(crossing) - 0.6 * self.radius
        shade = 1 - 0.25 * np.exp(-(wire**2)) - 0.1 * np.exp(-(ring**2) / 4)
        mirrored = np.exp((abs(at) + abs(place) - 2 * self.radius) / 9 - distance / 12)
        top = shade / np.cosh(distance / (4.5 * reach)) + 0.3 * mirrored + 0.01 * np.exp(-distance / 50)
        bottom = np.exp(-abs(self.drawn - at) / 300) * 2 / len(self.drawn)
        return (
            PHOTONS
            / 6
            * np.hstack([top, bottom])
            * self.tubes.efficiency.to_numpy()
            * (1 + 0.1 * at.imag / self.radius)
        )

    def events(
        self,
        random: np.random.Generator,
        count: int,
        electrons: float,
        spread: float = 0.0,
        radii: tuple[float, float] = (0, 1),
        energy: float | None = None,
    ) -> dict[str, np.ndarray]:
        """With their truth, evenly between these shares of the radius. `spread` is the charge's relative one. An
        `energy` adds an S1."""
        rho, angle = np.sqrt(random.uniform(*np.square(radii), count)), random.uniform(0, 2 * np.pi, count)
        at, down = self.radius * rho * np.exp(1j * angle), random.random(count)
        made, time = np.round(electrons * random.normal(1, spread, count)), down * self.length / VELOCITY
        s2 = at * (
            1 - self.inward * np.sin(down * np.pi / 2) * (0.4 + 0.6 * rho) * (1 + 0.25 * np.sin(3 * angle) * rho**2)
        )
        photons = random.poisson(
            random.binomial(made.astype(int), np.exp(-time / self.lifetime))[:, None] * self.light(s2)
        )
        pe = photons + random.binomial(photons, DOUBLE_PE)
        pe = pe + AFTERPULSE_AREA * random.poisson(
            pe * self.afterpulses * self.tubes.afterpulses.to_numpy() / AFTERPULSE_AREA
        )
        area, ceiling = (
            self.tubes.gain.to_numpy() * random.gamma(pe / 0.35**2, 0.35**2),
            self.ceiling * self.tubes.ceiling.to_numpy(),
        )
        recorded = np.float32(ceiling * np.tanh(area / ceiling))
        events = {"area_per_channel": recorded, "drift_time": time, "x": at.real, "y": at.imag, "electrons": made}
        return events | {"s1_area": self.s1_area(random, events, energy)} if energy else events

    def s1_area(self, random: np.random.Generator, events: dict[str, np.ndarray], energy: float) -> np.ndarray:
        """From the photons that these events' electrons leave of an `energy` (keV)."""
        down, rho = events["drift_time"] * VELOCITY / self.length, np.hypot(events["x"], events["y"]) / self.radius
        collection = 0.08 + 0.06 * down**2 + 0.01 * np.sin(4 * down) * (1 - rho**4) + 0.005 * events["x"] / self.radius
        hits = random.binomial(np.round(energy / 0.0137 - events["electrons"]).astype(int), collection)
        return random.gamma((hits + random.binomial(hits, DOUBLE_PE)) / 0.35**2, 0.35**2)

    def drawing(self, folder: Path) -> Path:
        """Write what is known before any data."""
        place, arrays = np.tile(self.drawn, 2), np.repeat(["top", "bottom"], len(self.drawn))
        pd.DataFrame({"array": arrays, "x_cm": place.real, "y_cm": place.imag}).to_csv(
            folder / "tubes.csv", index=False
        )
        numbers = {
            "radius": self.radius,
            "drift_length": self.length,
            "drift_velocity": VELOCITY,
            "double_pe": DOUBLE_PE,
        }
        lines = [f"{name} = {value}" for name, value in (numbers | {"photons_per_electron": PHOTONS}).items()]
        (path := folder / "drawing.toml").write_text(
            "\n".join([*lines, 'pmts = "tubes.csv"', "[pattern]", "width = 6.0"])
        )
        return path
