"""Reduces a failing ONNX model to a small one that fails alike, without its weights and names.

`failure` converts and checks a model, and says whether two failures are the same. `parts` cuts a
*part* out of the model: some of its nodes, whose missing operands become inputs. `search` looks for
the smallest part that still fails, and `anonymize` replaces its weights and names.
"""
