"""Builds the sliding window of a convolution or a pool from its ONNX attributes."""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.errors import ShapeError, UnsupportedError
from nnef_io.frontends.onnx.lower.operands import Ints, one_of
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value
from nnef_io.ir.remedies import fixed_sizes

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_of(
    spatial: Sequence[Dim],
    size: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
) -> ops.Window:
    count = len(size)
    ones, pads = (1,) * count, pads if pads and auto_pad in ("NOTSET", "") else (0,) * 2 * count
    if not count == len(spatial) == len(strides or ones) == len(dilations or ones) == len(pads) / 2:
        raise ShapeError(f"its window {list(size)} does not fit the spatial axes {list(spatial)}")
    if min(*size, *strides, *dilations, 1) < 1:
        raise ShapeError("a window's size, stride and dilation must be positive")
    padding = tuple(zip(pads[:count], pads[count:], strict=True))
    window = ops.Window(tuple(size), tuple(strides or ones), tuple(dilations or ones), padding)
    if one_of(auto_pad or "NOTSET", AUTO_PADS, "auto_pad").startswith("SAME"):
        return window.keeping_size(spatial, odd_first=auto_pad == "SAME_LOWER")
    return window


def filter_size(weights: Value, kernel_shape: Ints) -> Ints:
    size = [dim for dim in weights.shape[2:] if isinstance(dim, int)]
    if len(size) < weights.rank - 2:
        raise UnsupportedError(
            "The size of its filter is not fixed.", fixed_sizes(weights.shape[2:])
        )
    if kernel_shape and list(kernel_shape) != size:
        raise ShapeError(f"its kernel_shape {list(kernel_shape)} does not fit {weights.type}")
    return size


def pad_for_ceil_mode(window: ops.Window, spatial: Sequence[Dim]) -> ops.Window:
    """Extend the end padding so that the output size rounds up, as with `ceil_mode`.

    No window is added that would start inside the end padding.
    """
    padding = []
    for n, (a, b), span, s in zip(
        spatial, window.padding, window.spans, window.stride, strict=True
    ):
        most = dims.minimum(b + s - 1, dims.maximum(span - 1, b))
        needed = (n + a + most - span) // s * s + span - n - a
        padding.append(
            (a, max(needed, b) if isinstance(needed, int) and isinstance(b, int) else most)
        )
    return window._replace(padding=tuple(padding))
