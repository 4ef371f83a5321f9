"""Forms that bring back tract's fast paths in a model with dynamic axes.

tract chooses most of its fast kernels only for shapes that it knows when it loads the model. The
modules here change no result:

- `bounds` tells tract how large each symbol is, so that it vectorizes element-wise operations.
- `batches` runs a model once for each row of a dynamic batch, with fixed shapes.
- `convolutions` rewrites the convolutions that are slowest along a symbolic size.
- `advice` names the symbols that are still worth fixing.
"""
