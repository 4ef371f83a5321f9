"""Lowers ONNX's If, Scan, Loop and sequences, none of which NNEF has.

The IR has one form of control flow, `ops.Scan`. It runs a body a number of times that is known
before it starts, and every value has the same shape at each step. In these files, a *state* is a
loop-carried value, and a *piece* is what one step adds to a scan output.

An **If** whose condition is a constant becomes the branch that it takes. Otherwise both branches
run, and a `where` selects the result (`branches.py`). The branch that is not taken gets harmless
indices, divisors and sizes, so that it cannot fail and costs little (`ops/branches.py`). A last
matmul that both branches share runs only once (`shared_tail.py`).

A **Loop** gets its strategy in four steps:

1. `loop.py` lowers the body once for all steps. If the body changes a dimension of a state, that
   dimension gets a symbol of its own, and the body is lowered again.
2. `counters.py` looks for counters in the loop's condition. They give the exact number of steps,
   an upper bound, or nothing.
3. If no shape depends on the step, `steps.py` builds a scan. With an exact number of steps, that is
   a plain scan. With a small bound, the scan takes every step and ignores those after the loop has
   stopped. With a large bound or none, scans of doubling length run until the loop has stopped.
4. If a shape does depend on the step, or if the steps above fail, the loop is unrolled, provided
   that its number of steps is known and small. Otherwise `ragged.py` pads the states and pieces to
   their largest shapes. `growth.py` proves those shapes where it can, and elsewhere extra passes
   through the loop find them at run time.

A **Scan** has an exact number of steps, so it skips the first two (`scan.py`).

A **sequence** exists only during the conversion, as a tuple of parts. A part is one tensor, or a
padded stack of any number of tensors (`stacks.py`). `sequences.py` lowers the operators on them.
"""
