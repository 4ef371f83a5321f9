"""Bytes and tensors that stay in their files until they are read, so that memory stays small.

A `Blob` (in `blobs`) is a lazy sequence of bytes, and `stores` has the files that hold them. A
`Weight` (in `tensors`) is a lazy array: the bytes of a blob, or a *recipe* that computes it from
other weights each time it is read. `rows` has the recipes that work a few rows at a time, and
`packed` has tract's block-quantized formats.
"""
