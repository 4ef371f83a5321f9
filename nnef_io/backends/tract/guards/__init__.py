"""Run-time checks that make tract raise an error where it would abort or invent an answer.

tract aborts the host's process on an index out of range or an integer division by zero, and some of
its kernels do on a tensor that is too short. A *guard* is a check that such an operation has to
wait for. It is written only where the converter cannot prove that the operation is safe.

- `ranges.py` finds the smallest and largest value that an integer tensor can hold.
- `values.py` guards indices and divisors, element by element.
- `allocations.py` guards data-dependent sizes that could be too large to allocate.
- `bounds.py` finds how small each symbolic size of the inputs may be.
- `sizes.py` guards dimensions, at the model's inputs wherever their shapes decide the matter.
"""
