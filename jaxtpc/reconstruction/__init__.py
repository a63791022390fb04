"""From the areas in the tubes to each event's position and charge."""

from jaxtpc.reconstruction.methods import METHODS, reconstruct

__all__ = ["METHODS", "reconstruct"]
