"""The built-in lowerings, one file for each family of operators. Importing a file registers them.

A lowering builds one ONNX operator from `nnef_io.ops`. Its signature lists the inputs and
attributes that it accepts (see `registry.lowers`). `contrib/` has onnxruntime's own operators.

Some files only hold shared code: `operands` for all families, `geometry` for convolutions and
pools, `heads` for attention, and `scores`, `forest`, `votes` and `lookup` for `ai.onnx.ml`.
"""

from nnef_io.frontends.onnx.lower import (  # noqa: F401
    activation,
    arithmetic,
    attention,
    bit_packing,
    blocks,
    casts,
    contrib,
    creation,
    distances,
    encoders,
    experimental,
    framing,
    gguf,
    indexing,
    layout,
    linear,
    losses,
    ml,
    ngrams,
    normalization,
    quantized,
    recurrent,
    reduction,
    refused,
    resize,
    roi,
    signal,
    slicing,
    state_space,
    svm,
    trees,
    window,
    window_functions,
)
