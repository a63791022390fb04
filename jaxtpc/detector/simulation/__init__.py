"""Expected and random signals of interactions: areas per tube, and waveforms."""
