"""The one store: compiled programs, trained networks and checkpoints.

An entry is found by a key of all that made it, and carries a checksum. One that is missing or damaged is made anew.
"""
