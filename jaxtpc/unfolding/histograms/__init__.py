"""From a table of weights to a publication: histograms, their uncertainties, tests, fits and exports."""
