"""The Python interface: converting, loading, and what can be done with a model."""
