"""Writes files that tract can pulse, and keeps it from pulsing those that it would get wrong.

To *pulse* a model is to run it on a few frames of a signal at each call, keeping state in
between. The *stream* is the symbol that stands for the signal's length. A tensor's *delay* is the
number of frames by which it lags behind the whole signal.

- `stream.py` tells how each dimension grows with the stream.
- `rules.py` and `attention.py` rewrite operations along the streamed axis, from the building blocks
  in `frames.py`. `positions.py` recognizes the indices and masks that they start from.
- `delays.py` follows the streamed axis through the final graph, and refuses unknown nodes.
- `transforms.py` applies these checks for `--stream`, and `pulses.py` notes the result in the file.
- `unpulsable.py` applies them without the flag, and adds a guard where they fail.
- `older_pulses.py` adds what only older releases of tract cannot pulse.
"""
