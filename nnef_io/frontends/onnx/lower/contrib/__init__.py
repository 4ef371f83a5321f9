"""Lowers the operators that onnxruntime's optimizer, quantizers and model builder write."""

from nnef_io.frontends.onnx.lower.contrib import (  # noqa: F401
    activation,
    attention,
    group_query_attention,
    linear,
    normalization,
    qlinear,
    recurrent,
    state_space,
)
