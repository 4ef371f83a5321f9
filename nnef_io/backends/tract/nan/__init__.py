"""Keeps tract from turning NaN into an ordinary number.

Several of tract's kernels *lose* NaN: its `relu` of NaN is 0, and its `tanh` is -1. Such an
operation is left alone where NaN cannot reach it. Elsewhere there are two remedies:

- An *exact form* puts the NaN back, with a `select`. That is a slow pass over the tensor.
- A *check* raises an error when NaN or infinity from an input enters a *layer*: a matmul, a
  convolution, attention or a recurrence. Everything after that layer then runs at full speed.

Checks are used only where they replace many exact forms. They never apply to an input that the
model tests for NaN, nor to NaN that the model makes itself, as by `0 / 0`: a later `Where`, or
the branch of an `If` that is not taken, may discard that.

| File | Job |
|---|---|
| `ranges.py` | bounds one operation's result, and says whether it may be NaN or infinite |
| `plan.py` | follows those ranges through the graph, and chooses the layers to check |
| `rules.py` | writes the exact forms and the checks |
"""
