"""Lists the operators that NNEF cannot express, with the reason for each."""

from nnef_io.frontends.onnx.registry import MICROSOFT, REFUSALS

STRINGS = "It works on strings, and NNEF has no tensors of strings."

_REASONS = {
    STRINGS: (
        ("", "RegexFullMatch"),
        ("", "StringConcat"),
        ("", "StringNormalizer"),
        ("", "StringSplit"),
    ),
    "It works on maps, and NNEF has only tensors.": (
        ("ai.onnx.ml", "CastMap"),
        ("ai.onnx.ml", "DictVectorizer"),
    ),
    "It decodes an image file, which no NNEF operation does.": (("", "ImageDecoder"),),
}
REFUSALS.update({key: (reason, "") for reason, keys in _REASONS.items() for key in keys})

_LAYOUT = (
    "It belongs to a layout that onnxruntime chose for one machine.",
    "convert the model from before onnxruntime optimized it, or have it optimized again with "
    "graph_optimization_level = ORT_ENABLE_EXTENDED",
)
_SEARCH = (
    "It is a whole loop that generates tokens, which is not converted.",
    "export the encoder and the decoder as models of their own (optimum-cli export onnx), and run "
    "the search in your program",
)
REFUSALS |= {(domain, "*"): _LAYOUT for domain in (f"{MICROSOFT}.nchwc", "com.ms.internal.nhwc")}
REFUSALS |= {
    (MICROSOFT, name): _LAYOUT
    for name in ("NhwcConv", "NhwcFusedConv", "NhwcMaxPool", "QLinearConv")
}
REFUSALS |= {
    (MICROSOFT, name): _SEARCH
    for name in ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
}
