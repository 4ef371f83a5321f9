"""Reads and writes tensor files, and the archives and folders that hold a model.

A *container* is a folder, a tar or a zip. Its *members* are the files beside and below graph.nnef,
each held as a lazy `Blob`.

To open one, `reader` finds the format with `sniff`, has `archive` or `listing` collect the entries
within the `limits`, and gives a `Container`. To write one, `writer` asks the `guard` whether the
destination may be replaced, builds the output beside it, and lets `atomic` move it into place.
`dat`, `npz` and `originals` are file formats, and `paths` keeps the members' names portable.
"""
