"""Files to named arrays and back: atomic, versioned and free of pickles."""
