"""Turns the files of an NNEF model into a graph, in either dialect."""
