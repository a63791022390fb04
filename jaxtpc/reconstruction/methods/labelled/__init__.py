"""A neural posterior that is trained on labelled events, such as a collaboration's own Monte Carlo."""
