"""The Bayesian fit that follows OmniFold: it matches the data in fine detail, and its posterior gives the errors."""
