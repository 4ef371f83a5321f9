"""The NNEF grammar, as package data."""
