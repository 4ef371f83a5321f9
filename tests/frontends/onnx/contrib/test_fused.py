import pytest

from tests.frontends.onnx.contrib.support import Fed, assert_right, node
from tests.frontends.onnx.support import noise

SIZES = [{"B": 1, "S": 1}, {"B": 2, "S": 3}]
X, ROWS, IMAGE = Fed("B", "S", 4), Fed("B", 4), Fed("B", 4, 6)


def conv(*inputs, **attributes):
    return node("FusedConv", IMAGE, noise(6, 2, 3), *inputs, group=2, **attributes)


def gemm(activation, **parameters):
    named = {f"activation_{name}": number for name, number in parameters.items()}
    return node("FusedGemm", ROWS, noise(4, 5), noise(5), activation=activation, **named)


CASES = {
    "gelu": node("Gelu", X),
    "bias gelu": node("BiasGelu", X, noise(4)),
    "fast gelu": node("FastGelu", X),
    "fast gelu with a bias": node("FastGelu", X, noise(4)),
    "quick gelu": node("QuickGelu", X),
    "quick gelu as silu": node("QuickGelu", X, alpha=1.0),
    "conv, residual": conv(noise(6), Fed("B", 6, 4), activation="Relu"),
    "conv, clip": conv(
        activation="Clip", activation_params=[-0.5, 1.0], pads=[2, 1], dilations=[2]
    ),
    "conv, leaky": conv(activation="LeakyRelu", activation_params=[0.3], strides=[2]),
    "conv, hard": conv(
        activation="HardSigmoid", activation_params=[0.3, 0.4], auto_pad="SAME_UPPER"
    ),
    "conv, tanh": conv(activation="Tanh", kernel_shape=[3]),
    "gemm, transposed": node(
        "FusedGemm",
        Fed(4, "B"),
        noise(5, 4),
        noise(5),
        activation="Sigmoid",
        alpha=0.5,
        beta=2.0,
        transA=1,
        transB=1,
    ),
    "gemm, elu": gemm("Elu", alpha=0.5),
    "gemm, selu": gemm("Selu", alpha=0.5, gamma=2.0),
    "gemm, scaled tanh": gemm("ScaledTanh", alpha=0.5, beta=2.0),
    "gemm, parametric softplus": gemm("ParametricSoftplus", alpha=0.5, beta=2.0),
    "gemm, softplus": gemm("Softplus"),
    "gemm, softsign": gemm("Softsign"),
    "gemm, thresholded": gemm("ThresholdedRelu", alpha=0.5),
    "matmul": node("FusedMatMul", Fed("B", 4, "S"), X, alpha=0.5, transA=1, transB=1),
    "matmul of a vector": node("FusedMatMul", Fed(4), X, transA=1, transB=1),
    "matmul, batch second": node(
        "FusedMatMul",
        Fed("S", "B", 2, 4),
        Fed(5, "B", 2, 4),
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
    "matmul, by its old name": node("TransposeMatMul", X, noise(5, 4), transB=1),
}


@pytest.mark.parametrize("name", CASES)
def test_fused(name, tmp_path):
    assert_right(CASES[name], SIZES, tmp_path)
