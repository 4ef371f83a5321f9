"""NNEF for the tract runtime: standard operations and `tract_core`."""
