"""Reduces an ONNX model that fails to a small one that fails alike and gives nothing away.

`failure` converts and checks a model, and says whether two failures are the same. `parts` cuts a
*part* out of the model: some of its nodes, whose missing operands become inputs. `search` looks
for the smallest part that still fails, and `anonymize` replaces its weights and names.
"""
