"""Treats a model as a set of files: opens one, and writes one from a graph.

`opened` gives read-only access to a model, and `storage` tracks where its bytes are. `write` is the
one pipeline from a graph to files, which `options` configures. To save a loaded model, `repack`
either copies its files or recovers the graph to write, from which `cut` can extract a part.
"""
