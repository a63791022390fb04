"""From the areas in the tubes to each event's position and charge."""

from jaxtpc.reconstruction.methods import METHODS, posterior_maps, reconstruct

__all__ = ["METHODS", "posterior_maps", "reconstruct"]
