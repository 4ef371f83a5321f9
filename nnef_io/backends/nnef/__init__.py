"""Prints a legalized graph as NNEF. The back ends for tract and Khronos both build on this.

`target` drives the writing of a model. A `printer` writes one *block*: the graph's body, or that of
a *fragment*, which is NNEF's word for a function. All blocks share the `document` state, which
collects the fragments and the tensor files. `calls` and `names` build expressions and identifiers,
and `recording` adds the comments from which the original operations can be restored.
"""
