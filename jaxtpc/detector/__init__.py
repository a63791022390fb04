"""The forward model of a dual-phase TPC. Units: cm, ns and photoelectrons (pe)."""
