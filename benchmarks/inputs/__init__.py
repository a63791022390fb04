"""The events and jets that the parts run on."""
