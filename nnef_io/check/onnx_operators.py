"""What the check needs to know about particular ONNX operators. Numbers are positions of inputs."""

QUANTIZERS = {
    "QuantizeLinear": 0, "DynamicQuantizeLinear": 0, "DynamicQuantizeMatMul": 0,
    "DynamicQuantizeLSTM": 0, "QLinearConcat": 0, "QLinearConv": 1, "QLinearMatMul": 1, "QGemm": 1,
    "QLinearAdd": 1, "QLinearMul": 1, "QLinearAveragePool": 1, "QLinearGlobalAveragePool": 1,
    "QLinearSigmoid": 1, "QLinearLeakyRelu": 1, "QLinearSoftmax": 1, "QLinearWhere": 2,
}  # fmt: skip
"""Maps each operator that rounds to integers to the float input that the check perturbs."""

MATMULS = dict.fromkeys(
    ["Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulNBits", "FusedMatMul"], 0
)
"""Maps each operator that sums many float products to its data input."""

INTEGER_MATMULS: dict[str, tuple[int | None, dict[int, int]]] = {
    "ConvInteger": (2, {1: 3}),
    "DynamicQuantizeLSTM": (None, {1: 9, 2: 11}),
    "DynamicQuantizeMatMul": (None, {1: 3}),
    "MatMulInteger": (2, {1: 3}),
    "MatMulIntegerToFloat": (4, {1: 5}),
    "QAttention": (6, {1: 7}),
    "QGemm": (2, {3: 5}),
    "QLinearConv": (2, {3: 5}),
    "QLinearMatMul": (2, {3: 5}),
}
"""Maps each 8-bit operator to `(the data's zero point, {weight: its zero point})`.

The first is None if the operator quantizes its data to u8 by itself.
"""

ROLES = {
    ("GroupQueryAttention", 5): "seqlens_k",
    ("GroupQueryAttention", 6): "total_sequence_length",
    ("GroupQueryAttention", 9): "position_ids",
}
"""The inputs whose values must fit the other inputs, under the operator's own names for them."""
