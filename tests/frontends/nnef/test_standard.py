"""The standard operations and the language, against the Khronos executor."""

import pytest

from nnef_io import load_nnef
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import assert_same, given, text_of, write

ANY = (
    "neg abs sign exp floor ceil round sin cos tan atan sinh cosh tanh asinh sqr copy relu sigmoid"
)
ACTIVATIONS = "softplus gelu silu selu elu softmax"
POOLS = [
    "size = [1, 1, 3, 2]",
    "size = [1, 1, 2, 3], stride = [1, 1, 2, 2], border = 'ignore'",
    "size = [1, 3, 1, 1]",
    "size = [2, 1, 1, 2], dilation = [1, 1, 1, 2], padding = [(1, 0), (0, 0), (0, 0), (2, 1)]",
    "size = [1, 1, 3, 3], padding = [(0, 0), (0, 0), (1, 1), (2, 0)], border = 'ignore'",
]
ONE = "(x: tensor<scalar>) -> (y: tensor<scalar>)"
CASES = [
    *(f"y = {name}(x2x3 * 3.0);" for name in f"{ANY} {ACTIVATIONS}".split()),
    *(f"y = {name}(p2x3);" for name in ("log", "log2", "sqrt", "rsqrt", "rsqr", "rcp")),
    *(f"y = {name}(tanh(x2x3));" for name in ("asin", "acos", "atanh")),
    *(f"y = {name}(p2x2, x2);" for name in ("add", "sub", "mul", "div", "pow", "min", "max")),
    *(f"y = x2x3 {symbol} w1x3;" for symbol in ("<", "<=", ">", ">=", "==", "!=")),
    *(f"y = {name}_reduce(x2x3x4, axes = [0, 2]);" for name in ("sum", "mean", "min", "max")),
    *(f"y = {name}_reduce(x2x3x4, axes = [1]);" for name in ("argmin", "argmax")),
    *(f"y = {name}_reduce(c2x3, axes = [0]);" for name in ("any", "all")),
    *(
        f"y = {f}(x2x3x5x6, {p});"
        for f in ("box", "avg_pool", "max_pool", "rms_pool")
        for p in POOLS
    ),
    *(f"y = debox(x2x3x5x6, {p});" for p in POOLS),
    *(
        f"y = pad(x3x4, padding = [(2, 1), (0, 2)], border = '{border}', value = 2.5);"
        for border in ("constant", "replicate", "reflect", "reflect-even")
    ),
    *(
        f"y = slice(x6x2, axes = [0], begin = [{a}], end = [{b}], stride = [{step}]);"
        for a, b, step in [(0, 0, 1), (2, 0, 1), (-3, -1, 1), (1, 99, 2), (4, 0, -1), (-1, -9, -2)]
    ),
    *(
        f"y = multilinear_upsample(x1x2x3x4, factor = [2, 2], method = '{m}', border = '{b}');"
        for m in ("symmetric", "asymmetric")
        for b in ("constant", "replicate")
    ),
    *(f"y = local_{n}_normalization(x1x4x3x3, size = [1, 3, 2, 1]);" for n in ("mean", "contrast")),
    "y = acosh(p2x3 + 1.0);",
    "y = not(or(and(c2x3, c2), c1x3));",
    "y = select(c2x1, x2x3, w1x3);",
    "y = clamp(x2x3, w2, 0.5);",
    "y = prelu(x2x3x2, w1x3); z = leaky_relu(x2x3x2, alpha = 0.2);",
    "y = elu(x2x3, alpha = 2.0); z = selu(x2x3, alpha = 2.0, lambda = 3.0);",
    "y = softabs(x2x3, epsilon = 0.5);",
    "y = cast<integer>(x2x3 * 4.0); z = cast<scalar>(c2x3);",
    "y = constant(shape = [2, 2], value = [1.0, 2.0, 3.0, "
    "4.0]) + constant(shape = [2], value = [1.0]);",
    "y = reshape(x2x3x4, shape = [0, -1]); z = reshape(x2x3x4, shape = [2, 3], axis_count = 2);",
    "y = reshape(x2x3x4, shape = [-1, 2], axis_start = 2);",
    "y = transpose(x2x3x4, axes = [1, 0]); z = squeeze(unsqueeze(x2x3x4, "
    "axes = [0, 2]), axes = [2]);",
    "y = concat([x2x3, w2x1], axis = 1); z = stack([x2x3, p2x3], axis = 1);",
    "[y, z] = split(x2x6, axis = 1, ratios = [1, 2]);",
    "[y, z] = unstack(x3x2, axis = 1);",
    "y = tile(x2x3, repeats = [2, 3]);",
    "y = pad(x3x4, padding = [(-1, 1), (1, -2)]);",
    "y = gather(x3x2x2, k4x2, axis = 1);",
    "y, z = moments(x2x3x4, axes = [1, 2]);",
    "y = sum_reduce(x2x3, axes = [1], normalize = true);",
    "y = matmul(x2x4x3, w2x5x4, transposeA = true, transposeB = true);",
    "y = linear(x2x3, w4x3, w1x4);",
    "y = conv(x2x3x6x7, w4x3x3x2, w1x4, stride = [2, 2]);",
    "y = conv(x1x4x9, w6x2x3, 0.5, dilation = [2], padding = [(1, 3)], groups = 2);",
    "y = conv(x1x3x5x5, w6x1x3x3, groups = 0);",
    "y = conv(x1x2x7, w2x2x3, padding = [(-1, 1)]);",
    "y = deconv(x1x3x4x5, w3x3x3x2, w1x3, stride = [2, 3]);",
    "y = deconv(x1x4x5, w4x3x3, padding = [(1, 0)], stride = [2], dilation = [2], groups = 2);",
    "y = deconv(x1x2x4, w2x3x3, stride = [2], output_shape = [1, 3, 7]);",
    "y = deconv(x1x2x4, w2x3x3, stride = [3], padding = [(1, 1)], output_shape = [1, 3, 12]);",
    "y = deconv(x1x3x4, w3x1x2, stride = [2], groups = 0);",
    "y = separable_conv(x1x3x5x5, w3x1x3x3, w4x3x1x1, w1x4, stride = [2, 1]);",
    "y = separable_deconv(x1x4x3x3, w3x1x3x3, w4x3x1x1, w1x3, stride = [2, 1]);",
    "y = debox(x1x1x3, size = [1, 1, 3], stride = [1, 1, 2], output_shape = [1, 1, 5]);",
    "y = max_pool(x5x6, size = [2, 3], stride = [2, 1]); z = box(x7, size = [3]);",
    "y = nearest_downsample(x1x2x4x6, factor = [2, "
    "3]); z = area_downsample(x1x2x4x6, factor = [2, 3]);",
    "y = nearest_upsample(x1x2x2x3, factor = [3, 2]);",
    "y = batch_normalization(x2x3x4, w1x3, p1x3, x1x3, w1x3_b, epsilon = 0.01);",
    "y = batch_normalization(x2x3x4, w2, p1x3, 0.5, w1x1x4, epsilon = 0.01);",
    "y = local_response_normalization(x1x5x2x2, size = [1, 4, 1, 1], alpha = 0.3, bias = 2.0);",
    "y = local_response_normalization(x1x2x4x4, size = [1, 1, 3, 3], beta = 0.7);",
    "y = local_variance_normalization(x1x2x5, size = [1, 1, 3], bias = 0.1, epsilon = 0.9);",
    "y = l1_normalization(x2x3, axes = [1], bias = 0.1); z = l2_normalization(x2x3, axes = [0]);",
    "y = linear_quantize(x4x5, -1.0, 1.5, "
    "bits = 3); z = logarithmic_quantize(x4x5, 1.5, bits = 2);",
    "y = min_max_linear_quantize(x4x5, -1.0, 1.5, bits = 3, signed = true, symmetric = true);",
    # The language.
    "y = -1.0 + x2x3; z = x2x3 * -1.0 + 3.0;",
    "y = -x2x3 + 1.0; z = p2x3 ^ 2.0 ^ 0.25;",
    "y = x2 * scalar(7 / 2) + scalar((-7) / 2) + scalar(2 ^ 3) + scalar(integer(-2.7));",
    "y = x2 * 2.0 if (2 in [1, 2]) && !(1.0 > 2.0 || 3 == 4) else w2;",
    "y = reshape(x2x3, shape = [1] * 2 + [6, 5, 4][:1]);",
    "y = concat([for i in range_of([0, 0, 0]), s in [1.0, 2.0, "
    "3.0] if i != 1 yield x2 * s], axis = 0);",
    "y = pad(x2x3, padding = [for (a, b) in [(1, 2), (0, 1)] yield (b, a)]);",
    "y = x2 * scalar(length_of('abc' + 'd')) * scalar(logical(3));",
    f"fragment f{ONE} {{ t = x * x; y = t + 1.0; }} | y = f(f(x2x3));",
    "fragment f(x: tensor<scalar>, n: integer = 3) -> (y: tensor<scalar>)"
    " { y = f(x * 0.5 + 1.0, n = n - 1) if n > 0 else x * 1.0; } | y = f(x2); z = f(x2, n = 40);",
    "fragment f<?>(x: tensor<?>) -> (y: tensor<?>[]) { y = [tile<?>(x, repeats = [2]), copy(x)]; }"
    " | [y, z] = f(k3);",
    "fragment f<? = integer>(v: ?[]) -> (y: tensor<?>) { y = constant<?>(shape = [2], value = v); }"
    " | y = f(v = [1, 2]); z = f<scalar>(v = [0.5]);",
    "fragment f(x: tensor<scalar>[]) -> (a: tensor<scalar>, b: tensor<scalar>)"
    " { a = x[0] + x[1]; b = concat(x[1:], axis = 0); } | y, z = f([x2, w2, p2]);",
]


@needs("nnef")
@pytest.mark.parametrize("body", CASES)
def test_agrees_with_khronos(body, tmp_path):
    folder = write(tmp_path, text_of(body))
    expected = outcome("nnef", folder, given(body).values())
    model = load_nnef(folder)
    got = list(model.run(given(body)).values())
    assert model.dialect == "khronos"
    assert_same(got, expected, typed=False)
    assert [type.shape for type in model.outputs.values()] == [y.shape for y in got]
