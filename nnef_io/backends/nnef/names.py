"""Turns arbitrary names into identifiers that every NNEF consumer accepts."""

from __future__ import annotations

import re
import unicodedata

from nnef_io.syntax.printer import is_plain_name

_LONGEST = 80

STANDARD_OPERATIONS = frozenset(
    """
    external variable constant update copy cast reshape transpose concat split slice squeeze
    unsqueeze stack unstack tile pad gather add sub mul div pow exp log log2 sin cos tan sinh cosh
    tanh asin acos atan asinh acosh atanh abs sign rcp neg lt gt le ge eq ne and or not floor ceil
    round select sqr sqrt rsqr rsqrt min max clamp matmul linear conv deconv separable_conv
    separable_deconv box debox sample desample argmax_pool max_pool_with_index max_pool avg_pool
    rms_pool nearest_downsample area_downsample nearest_upsample multilinear_upsample sum_reduce
    max_reduce min_reduce argmax_reduce argmin_reduce any_reduce all_reduce mean_reduce moments
    relu sigmoid softabs softmax softplus elu selu gelu silu prelu leaky_relu
    local_response_normalization local_mean_normalization local_variance_normalization
    local_contrast_normalization l1_normalization l2_normalization batch_normalization avg_roi_pool
    max_roi_pool roi_resample avg_roi_align max_roi_align min_max_linear_quantize
    zero_point_linear_quantize linear_quantize logarithmic_quantize copy_n add_n
    """.split()  # noqa: SIM905
)


def plain(name: str) -> str:
    """Return the valid NNEF identifier closest to a name: `/layer.0/Conv` gives `layer_0_Conv`."""
    if is_plain_name(name):
        return name
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    word = re.sub(r"[^A-Za-z0-9_]+", "_", letters)[-_LONGEST:].strip("_")
    return word if is_plain_name(word) else f"t_{word}".rstrip("_")
