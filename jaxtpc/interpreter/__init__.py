"""Traced programs evaluated by NumPy, for inputs so small that compiling would take far longer."""
