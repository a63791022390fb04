"""Maps of a detector over its disc."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from jaxtpc.detector.api import Detector
from jaxtpc.plots.events import draw_wall
from jaxtpc.reconstruction.resolution import resolution

NODES = 96


def resolution_figure(detector: Detector | str | Path = "xenon1t", electrons: float = 25, depth: float = 0.0) -> Figure:
    """The map of `resolution` (cm) over the disc, with the top tubes; dead ones are crossed."""
    detector, figure = Detector.load(detector), Figure(figsize=(6.4, 5.2), layout="constrained")
    axes = figure.subplots()
    draw_map(
        axes, detector, lambda x, y: resolution(detector, x, y, electrons, depth), "√(var x + var y), at best (cm)"
    )
    position, alive = (
        np.asarray(field)[: detector.tubes.n_top] for field in (detector.tubes.position, detector.tubes.alive)
    )
    axes.plot(*position[alive > 0].T, ".", color="gray", ms=3)
    axes.plot(*position[alive == 0].T, "x", color="crimson")
    axes.set_title(f"Cramér-Rao resolution: {electrons:g} electrons, {depth:g} cm deep")
    return figure


def draw_map(axes: Axes, detector: Detector, function: Callable[[Any, Any], Any], label: str) -> QuadMesh:
    """Colour the disc by a function of arrays of x and y."""
    radius = float(detector.radius)
    axis = np.linspace(-radius, radius, NODES)
    point = (axis[None] + 1j * axis[:, None]).ravel()
    point *= np.minimum(0.99 * radius / abs(point), 1)
    values = np.reshape(function(point.real, point.imag), (NODES, NODES))
    low, high = np.nanquantile(values[np.hypot(axis[None], axis[:, None]) < radius], [0, 0.99])
    image = axes.pcolormesh(axis, axis, values, vmin=low, vmax=high, rasterized=True)
    image.set_clip_path(draw_wall(axes, detector))
    axes.figure.colorbar(image, ax=axes, label=label, shrink=0.85)
    return image
