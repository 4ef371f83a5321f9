"""Tensor files, and the archives and folders that hold a model."""
