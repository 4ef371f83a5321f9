"""tract's dialect and registries, against tract."""

import numpy as np
import pytest

from nnef_io import load_nnef
from tests.consumers import needs, outcome
from tests.frontends.nnef.support import TRACT, assert_same, given, text_of, write

STEP = (
    "fragment step(a: tensor<scalar>, h: tensor<scalar>, w: tensor<scalar>)"
    " -> (n: tensor<scalar>, o: tensor<scalar>) { n = tanh(h * w + a); o = n * 2.0 + a; } | "
)
SDPA = "datum_type = 'f32', acc_datum_type = 'f32'"
SCALES = (
    "a0 = ~cast(3, to = 'i32'), a_scale = 0.05, b0 = ~cast(120, to = 'i32'), b_scale = 0.02,"
    " c0 = ~cast(7, to = 'i32'), c_scale = 0.7"
)
I64 = "~cast({}, to = 'i64')".format
CASES = [
    *(
        f"y = slice(x6x2, axes = [0], begin = [{a}], end = [{b}], stride = [{step}]);"
        for a, b, step in [(2, 0, 1), (1, -1, 1), (0, -1, 1), (1, 6, 2), (1, 5, -1), (0, 6, -2)]
    ),
    *(f"y = ~{f}(x2x3 * 3.0);" for f in ("erf", "round_even", "hard_swish", "silu", "is_nan")),
    *(f"y = ~{f}(u2x3, u2);" for f in ("bitand", "bitor", "bitxor")),
    *(f"y = ~{f}_reduce_last(~cast(k3x4, to = 'f32'), axes = [1]);" for f in ("argmin", "argmax")),
    *(f"y = ~gelu_approx(x2x3, fast_impl = {flag});" for flag in ("true", "false")),
    *(f"y = ~downsample(x7x2, axis = 0, {a});" for a in ("stride = -2", "stride = 3, modulo = 1")),
    *(
        f"y = ~einsum([{operands}], expr = '{expr}', acc = 'f32');"
        for operands, expr in [
            ("x2x3, w3x4", "mk,kn->mn"), ("x3x2, w4x3", "km,nk->nm"),
            ("x5x2x3, w3x4", "bmk,kn->bmn"),
            ("x2x3, w2x3", "ij,ij->"), ("x2x3", "ij->"), ("x3x3", "ii->i"), ("x2x3", "ij->jai"),
            ("x2x3, w3x4, p4", "ab,bc,c->a"),
        ]
    ),
    *(
        f"y = ~resize(x1x2x3x5, scales = [1.0, 1.0, 1.7, 0.6], coord_transformer = '{c}',"
        f" interpolator = '{mode}');"
        for c in ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
        for mode in ("nearest", "linear", "cubic")
    ),
    *(
        f"y = ~grid_sample(x1x2x4x5, w1x3x3x2, mode = '{mode}', padding_mode = '{padding}');"
        for mode in ("bilinear", "nearest", "bicubic")
        for padding in ("zeros", "border", "reflection")
    ),
    *(
        f"{STEP}y, z = ~scan(body = 'step', scan = [('a', x2x6, 1, {take})], full = [('w', w2x1)],"
        f" state = [('h', w2x{abs(take)}_h, 'n')], output = [('o', 'full', 1, {give}), {last}]);"
        for take, give in [(1, 1), (-1, -1), (1, -1), (-1, 1), (2, 2), (3, 3)]
        for last in ("('n', 'last', 1, 1)", "('n', 'full', 1, " + f"{give})")
    ),
    *(
        "y, z = ~gru_seq(x2x4x3, w6x3, w6x2, w1x12, w2x1x2, hidden = 2, reset_every_turn = 1,"
        f" chunk = {chunk}, has_bias = 1, emit_y = 1, projected = 0);"
        for chunk in (1, -1)
    ),
    f"{STEP}y = ~scan(body = 'step', scan = [('a', x4x2, 0, 1)], full = [('w', w1x2)],"
    " state = [('h', p1x2, 'n')], output = [('o', 'last', 0)]);",
    "y = -1.0 + x2x3; z = x2x3 * -1.0 + 3.0;",
    "y = [1.0, 2.0] + [3.0, 4.0] + x2;",
    "y = sub(y = x2, x = w2);",
    "t = [1, 2]; y = reshape(x2x3, shape = [1, t, 3]);",
    "y = sigmoid(x2x3, axes = [1]); z = relu(x2x3, undefined, axes = [1]);",
    "y = add(x2, w2, p2); z = sum_reduce(x2x3, [0], axes = [1], axes = [0], keep = true);",
    "y = softmax(x = x2x3, [0]); z = elu(x2x3, alpha = 0.25);",
    f"{STEP}y, z = step(x2, w2, p2, 1.0, b = 2);",
    "y = debox(x1x2x2, size = [1, 1, 2], stride = [1, 1, 2], normalize = true,"
    " padding = [(0, 0), (0, 0), (0, 0)]);",
    "y = deconv(x1x2x4, w3x2x3, stride = [3], padding = [(1, 1)], output_shape = [1, 3, 12]);",
    "y = local_response_normalization(x1x4x3x3, size = [1, 3, 1, 1], alpha = 0.5);",
    "y = local_contrast_normalization(x1x4x3x3, size = [1, 3, 2, 1], epsilon = 0.1);",
    *(
        f"y = {pool}(x2x3x5, size = [2, 2, 3], padding = [(0, 0), (1, 1), (2, 0)]);"
        for pool in ("box", "avg_pool", "max_pool", "rms_pool")
    ),
    f"y = tract_onnx_non_max_suppression(x1x9x4, p1x2x9, {I64(0)}, 0.1);",
    "y = sum_reduce(u2x9, axes = [1]); z = sum_reduce(i2x9, axes = [1]);",
    "y = x2; y = y * y;",
    "y = mul(k2x3, 2.5); z = h2 * 0.1;",
    "y = h2 + x2; z = d2 * 0.1;",
    "y = recip(x2) + square(x2); z = ~pow_const(p2, exponent = 1.5);",
    "y = ~xor(c2x3, c2); z = ~bitnot(u4);",
    f"y = tract_shl(k4 + {I64(5)}, k4); z = tract_shr(k4 - {I64(5)}, k4);",
    "y = ~is_inf(x4 * inf, detect_negative = false);",
    "y = ~cast(x2x3 * 200.0, to = 'i8'); z = ~cast('nan', to = 'f32');",
    f"y = {I64('(0 - 7) / 2')}; z = {I64('~shape_of(x2x3)[1] * 2')};",
    "y = concat([x2, [1.0], h2], axis = 0); z = stack([x2, w2], axis = 1);",
    "y, z = unstack(x2x3, axis = 0);",
    "y = unstack(x1x3, axis = 0);",
    "y = pad(x3x4, padding = [[2, 1], [0, 2]], border = 'replicated');",
    "y = max_pool(x1x2x4x4 - 3.0, size = [1, 1, 3, 3], border = 'constant');",
    "y, z = max_pool_with_index(x2x2x5x4, size = [1, 1, 3, 2], stride = [1, 1, 2, 2]);",
    "y = argmax_reduce(x2x3x4, axes = [1, 2]); z = ~product_reduce(x2x3x4, axes = [0, 2]);",
    "y = conv(x1x4x5, w2x2x3, groups = 0);",
    "y = conv(i1x2x5, i3x2x2, padding = [(0, 0)]);",
    "y = deconv(x1x3x4, w3x3x3, w1x3, stride = [2], padding = [(1, 0)]);",
    "y = deconv(x1x4x4, w6x2x4, stride = [2], groups = 2);",
    "y = deconv(x1x2x4, w3x2x3, stride = [3], padding = [(1, 1)], output_shape = [12]);",
    "y = multilinear_upsample(x1x2x3x4, factor = [3, 2], method = 'aligned');",
    "y = ~broadcast(x3x1, shape = [2, 3, 4]);",
    f"y = ~range(2, 11, 4); z = ~range({I64(5)}, {I64(-3)}, {I64(-3)});",
    "y = ~range(0.5, squeeze(p1, axes = [0]) + 3.0, 0.75);",
    f"n = squeeze(k1, axes = [0]); y = ~dyn_slice(x6, n, n + {I64(3)}, len = 3, axis = 0);",
    f"n = squeeze(k1, axes = [0]) + {I64(2)}; y = slice(x6, axes = [0], begin = [0], end = [n]);",
    f"y, z = ~topk(x2x5, squeeze(k1, axes = [0]) + {I64(2)}, axis = 1, largest = false);",
    f"y = tile(x2, repeats = [squeeze(k1, axes = [0]) + {I64(2)}]);",
    f"y = ~gather(x3x4, k2x2 - {I64(1)}, axis = 1); z = ~gather_elements(x3x4, k3x2, axis = 1);",
    "y = ~gather_nd(x2x3x4, k2x2x1, batch_dims = 1);",
    "y = ~scatter_elements(x3x4, k2x4, w2x4, axis = 0, reduction = 'add');",
    "y = ~scatter_nd(x3x4, k3x1, w3x4, reduction = 'max');",
    "y = ~trilu(x2x3x4, 1, upper = true); z = ~trilu(x2x3x4, -1, upper = false);",
    "y = ~one_hot(k2x3, axis = 1, dim = 3); z = ~one_hot(k3, axis = 0, "
    "dim = 2, value_off = 3, value_on = 5);",
    "y = ~cumsum(x2x4, axis = 1, exclusive = true, reverse = true);",
    "y = ~softmax(x2x3x4, axes = [1, 2]); z = ~log_softmax(x2x3x4, axes = [1]);",
    "y = ~rms_norm(x2x3x4, axis = 1, eps = 0.1);",
    "y = ~scaled_rms_norm(x2x4, w4, axis = 1, eps = 0.1);",
    "y = ~scaled_rms_norm(h2x3x4, w3, axis = 1, out_dt = 'f32');",
    "y = ~clamped_swiglu(x2x4 * 2.0, w2x4 * 2.0, alpha = 1.7, limit = 1.0);",
    "y, z = ~lstm_epilogue(x2x12, w2x3, hidden = 3);",
    "y = ~gru_epilogue(x2x9, w2x9, w2x3, hidden = 3);",
    "y = ~fft(x2x5x2, axis = 1, inverse = true);",
    "y = ~stft(x1x12x2, axis = 1, frame = 5, stride = 2, window = [0.5, 1.0]);",
    "y = ~resize(x1x1x3x4, sizes = [1, 1, 5, 3], nearest_mode = 'round_prefer_ceil');",
    "y = ~einsum_q([i3x5, u5x4], expr = 'mk,kn,,,,,,,->mn', acc = 'i32', output = 'i8',"
    f" bias = ~cast(9, to = 'i32'), {SCALES});",
    "y = ~einsum_q([i3x5, u4x5], expr = 'mk,nk,n,,,,,,->nm', acc = 'i32', output = 'i32',"
    f" bias = ~cast([9, 900, 0, -900], to = 'i32'), {SCALES});",
    "y = ~qconv(u1x2x6, i3x2x3, ~cast([5, -500, 0], to = 'i32'), groups = 1, dilation = [1],"
    f" stride = [2], padding = [(1, 1)], border = 'constant', output_dt = 'i8', {SCALES});",
    "q = ~cast(x4x4, to = 'QU8(Z:101 S:0.02)'); y = ~cast(q, to = 'f32'); z = ~cast(q, to = 'u8');",
    "y = tract_onnx_lrn(x1x5x2x2, alpha = 0.5, size = 3);",
    "y = tract_onnx_non_zero(c3x4);",
    f"y = tract_onnx_non_max_suppression(x1x9x4, p1x2x9, {I64(3)}, 0.1, 0.4);",
    "y = tract_onnx_resize(x1x1x4x6, [1.0, 1.0, 0.6, 1.5], interpolator = 'cubic',"
    " cubic_coeff_a = -0.5, exclude_outside = true);",
    "y = tract_onnx_ml_direct_lookup(~cast(k5, to = 'i32'), values = ~cast([7], to = 'i32'),"
    " fallback = ~cast(-1, to = 'i32'));",
    f"y = tract_transformers_sdpa(x1x4x3x8, w1x2x5x8, p1x2x5x8, {SDPA}, is_causal = true);",
    "y = tract_transformers_sdpa(x2x3x8, w2x5x8, p2x5x8, x3x5, "
    f"scale = 0.3, {SDPA}, is_causal = false);",
    "y = tract_transformers_apply_rope(x1x2x3x4, w1x1x3x4, p1x1x3x4);",
    "y = tract_transformers_scaled_masked_softmax(x2x3x4, w1x3x4, scale = 0.5);",
    "y, z = tract_transformers_causal_conv1d_update(h1x3x1, h3x4, h1x3x4);",
    "y, z = tract_transformers_causal_conv1d_update(h2x3x5, h3x4, h2x3x4);",
    "y, z = tract_transformers_gdn_recurrent(h1x1x2x4, h1x1x2x4_k, "
    "h1x1x2x4_v, x1x1x2, h1x1x2, x1x2x4x4);",
    "y, z = tract_transformers_gdn_recurrent(h2x3x2x4, h2x3x2x4_k, "
    "h2x3x2x4_v, x2x3x2, h2x3x2, x2x2x4x4);",
    "y, z = tract_transformers_gdn_recurrent(h1x3x2x4, h1x3x2x4_k, "
    "h1x3x4x4, x1x3x4, h1x3x4, x1x4x4x4);",
    "y = tract_extra_exp_unit_norm(x2x5x3, p2x3, axis = 1, alpha = 0.8, skip = 1);",
    "y = tract_extra_exp_unit_norm(x5x3x2, p3, axis = 0, alpha = 0.8, complex = true);",
    "y = tract_extra_exp_mean_norm(x2x5x3, p2x3, axis = 1, alpha = 0.8, scaling_factor = 4.0);",
]  # fmt: skip


def entry(name, zero, scale, signed="false", bits=8):
    return (
        f'"{name}": zero_point_linear_quantize(zero_point = {zero}, scale = {scale}, bits = {bits},'
        f" signed = {signed}, symmetric = false);\n"
    )


QUANT = entry("a", 101, 0.03) + entry("b", -3, 0.02, "true") + entry("q", 120, 0.05)
QUANT += (
    entry("e", 131, 0.02)
    + entry("v", 2, 0.01, "true")
    + '"m": linear_quantize(min = -1.0, max = 3.0, bits = 8);'
)
WEIGHT = np.arange(-60, 60, 10, dtype="i1").reshape(2, 3, 2)
FLOAT = "y = ~cast(q, to = 'f32');"
VARIABLE = "v = variable(label = 'v', shape = [2, 3, 2]);"
CASES += [
    f"a = ~cast(x3x4); q = copy(a); {FLOAT}",
    f"a = ~cast(x3x4); q = add(a, a); {FLOAT}",
    f"a = ~cast(x3x4); e = ~cast(w4x2); t = matmul(a, e); q = copy(t); {FLOAT}",
    f"a = ~cast(x1x3x6); {VARIABLE} q = conv(a, v, ~cast([[40, -900]], to = 'i32')); {FLOAT}",
    f"a = ~cast(x3x4); q = concat([a, a], axis = 0); {FLOAT}",
    "a = ~cast(x3x4); b = ~cast(w4x2); y = ~cast(matmul(a, b), to = 'f32');",
    "a = ~cast(x3x4); y = ~cast(transpose(a, axes = [1, 0]), to = 'f32');",
    "m = ~cast(x3x4); y = ~cast(m, to = 'f32');",
    f"{VARIABLE} y = ~cast(v, to = 'f32');",
]


def folder_for(root, body):
    files = {"graph.quant": QUANT, "v.dat": WEIGHT} if "~cast(x" in body or VARIABLE in body else {}
    return write(root, text_of(body, TRACT), files if "QU8" not in body else {})


@needs("tract")
@pytest.mark.filterwarnings("ignore:.*is ignored, as in tract")
@pytest.mark.parametrize("body", CASES)
def test_agrees_with_tract(body, tmp_path):
    folder = folder_for(tmp_path, body)
    expected = outcome("tract", folder, given(body).values())
    assert_same(list(load_nnef(folder).run(given(body)).values()), expected)
