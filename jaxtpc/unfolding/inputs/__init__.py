"""The samples of a measurement: read from files, checked against each other, and encoded for the networks."""
