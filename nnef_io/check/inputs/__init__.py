"""Provides the samples of a check: the user's own (`user`), or made-up ones.

`generate` makes up a sample in two steps. First it chooses a *plan*: a value for each symbol, and
for each *switch*, which is an input of one element that can decide a branch. `sizes` searches for a
plan under which every node can run, with the help of `evaluation`, and `edges` says which unusual
plans to try. Then `values` fills each input, by its name and by what the graph does with it
(`usage`), and turns off any noise that an input scales (`noise_gains`).

`thresholds` and `missing` derive further samples from an accepted one, by running the reference.
"""
