"""A model as a set of files: opening one, and writing one from a graph."""
