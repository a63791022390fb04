"""Two S2s in one hit pattern: a test for the second, its null distribution, and the fit of both."""
