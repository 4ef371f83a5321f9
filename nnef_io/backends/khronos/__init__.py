"""Strict NNEF: the standard's operations on fixed shapes, as Khronos's executor runs them."""
