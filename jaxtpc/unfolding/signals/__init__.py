"""The rates of simulated signal processes in the data."""
