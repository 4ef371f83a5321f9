"""The back end for strict consumers of the Khronos standard."""
