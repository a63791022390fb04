"""Figures and reports. They are drawn on bare `Figure`s, so they need no screen and touch no global state."""
