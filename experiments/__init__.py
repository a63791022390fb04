"""Studies that regenerate the accuracy figures in the docs."""
