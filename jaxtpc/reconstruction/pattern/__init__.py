"""The maximum-likelihood fit of a hit pattern, with its charge, its goodness of fit and its posterior."""
