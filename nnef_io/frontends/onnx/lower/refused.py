"""The standard operators that NNEF cannot express, and why."""

from nnef_io.frontends.onnx.registry import REFUSALS

STRINGS = "It works on strings, and NNEF has no tensors of strings."

_REASONS = {
    STRINGS: (
        ("ai.onnx.ml", "CategoryMapper"),
        ("", "RegexFullMatch"),
        ("", "StringConcat"),
        ("", "StringNormalizer"),
        ("", "StringSplit"),
    ),
    "It works on maps, and NNEF has only tensors.": (
        ("ai.onnx.ml", "CastMap"),
        ("ai.onnx.ml", "DictVectorizer"),
        ("ai.onnx.ml", "ZipMap"),
    ),
    "It decodes an image file, which no NNEF operation does.": (("", "ImageDecoder"),),
}
REFUSALS.update({key: reason for reason, keys in _REASONS.items() for key in keys})
