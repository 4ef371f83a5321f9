"""For each workaround, graphs that tract gets wrong, refuses or never loads without it."""

import re

import ml_dtypes
import numpy as np

from tests.consumers import assert_agree, in_onnxruntime, in_tract
from tests.frontends.onnx.support import model, noise, samples_for

WEIGHTS = {
    "tall": noise(2, 2, 3, 1),
    "point": noise(2, 2, 1, 1),
    "w": noise(6, 6),
    "absolute": abs(noise(1, 6)),
    "gates": noise(1, 8, 4),
    "loop": noise(1, 8, 2),
    "twofold": noise(2, 8, 4),
    "loops": noise(2, 8, 2),
    "nibbles": (noise(8, 64) * 3).clip(-8, 7).astype(ml_dtypes.int4),
    "steps": np.full((8, 2), 0.25, np.float32),
    "hann": (0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10)).astype(np.float32),
}
REPRODUCERS = {
    "packed-product": {
        "4-bit weights after a concatenation": """(float[N,32] a, float[N,32] b) => (float[] y) {
            d = DequantizeLinear<axis=1, block_size=32>(nibbles, steps)
            x = Concat<axis=1>(a, b)  y = Gemm<transB=1>(x, d) }""",
    },
    "packed-gather": {
        "half of some 4-bit rows": """(int64[N,T] i) => (float[] y) {
            d = DequantizeLinear<axis=1, block_size=32>(nibbles, steps)
            rows = Gather(d, i)  y, rest = Split<axis=2, num_outputs=2>(rows) }""",
    },
    "faint-bins": {
        "the phase of a steady signal": """(float[1,T,1] x) => (bool[] y) {
            step = Constant<value_int=5>()  z = STFT(x, step, hann)
            real, imaginary = Split<axis=3, num_outputs=2>(z)
            ratio = Div(imaginary, real)  y = IsNaN(ratio) }""",
    },
    "constant-length": {
        "a count that is always the same": """(int64[2,3] x) => (int64[] y) {
            c = Constant<value=bool[1,3] {1,1,1}>()  set = Cast<to=9>(x)  all = Or(set, c)
            places = NonZero(all)  y = Concat<axis=1>(places, x) }""",
    },
    "integer-square": {
        "a large square": """(int64[N,T] x) => (int64[] y) {
            c = Constant<value_int=70001>()  s = Add(x, c)  y = Mul(s, s) }""",
    },
    "equal-nodes": {
        "two packed layers": """(float[T,N,4] x) => (float[] y, float[] h) {
            t = Shape<end=1>(x)  n = Shape<start=1, end=2>(x)  all = Expand(t, n)
            sorted, order = TopK(all, n)  lengths = Cast<to=6>(sorted)
            a, first = LSTM<hidden_size=2, direction="bidirectional">(x, twofold, loops, , lengths)
            b = Transpose<perm=[0,2,1,3]>(a)  s = Constant<value_ints=[0,0,4]>()  c = Reshape(b, s)
            y, last = LSTM<hidden_size=2, direction="bidirectional">(c, twofold, loops, , lengths)
            h = Concat<axis=0>(first, last) }""",
    },
    "folded-batch": {
        "windows in the batch": """(float[N,2,3,6] x) => (float[] y) {
            s = Constant<value_ints=[-1,3,6]>()  r = Reshape(x, s)  y = MatMul(r, w) }""",
    },
    "long-sum": {
        "a sum beyond 32 bits": """(int64[N,T] x) => (int64[] y) {
            c = Constant<value_int=-5000000001>()  s = Add(x, c)  y = ReduceSum(s) }""",
    },
    "empty-sum": {
        "a sum of no columns": """(float[N,T] x) => (float[] y) {
            a = Constant<value_ints=[1]>()  y = ReduceSum(x, a) }""",
    },
    "signed-division": {
        "signed division by a power of two": """(int64[N,T] x) => (int64[] y) {
            c = Constant<value_int=3>()  d = Constant<value_int=2>()  s = Sub(x, c)
            y = Div(s, d) }""",
    },
    "reshaped-steps": {
        "steps and rows as one axis": """(float[T,N,4] x) => (float[] y) {
            h = LSTM<hidden_size=2>(x, gates, loop)  s = Constant<value_ints=[-1,2]>()
            y = Reshape(h, s) }""",
    },
    "stretching-divisor": {
        "a column divided by a row of fours": """(int64[N,1] x) => (int64[] y) {
            c = Constant<value_ints=[4,4,4]>()  d = Constant<value_int=-5>()  p = Mul(x, d)
            y = Div(p, c) }""",
    },
    "double-abs": {
        "the size of a double": "(double[N,T] x) => (double[] y) { y = Abs(x) }",
    },
    "integer-sign": {
        "the sign of an integer": """(int64[N,T] x) => (int64[] y) {
            c = Constant<value_int=-7>()  d = Constant<value_int=7>()
            p = Mul(x, c)  s = Add(p, d)  y = Sign(s) }""",
    },
    "reducing-scatter": {
        "a scatter that adds": """(float[6,6] x) => (float[] y) {
            i = ArgMax(x)  u = Tanh(x)  s = ReduceMax<axes=[0]>(u)
            y = ScatterElements<reduction="add">(x, i, s) }""",
    },
    "constant-choice": {
        "a choice that stretches the operand that it always picks": """(float[N,6,6] x)
            => (float[] y) { p = PRelu(absolute, x)  y = Neg(p) }""",
    },
    "clamped-slice": {
        "a slice that may pass the end": """(float[N,T] x) => (float[] y) {
            a = Constant<value_ints=[1]>()  b = Constant<value_ints=[3]>()
            y = Slice(x, a, b, a) }""",
    },
    "counted-padding": {
        "a mean that counts its padding": """(float[N,2,5] x) => (float[] y) {
            y = AveragePool<kernel_shape=[3], pads=[1,2], count_include_pad=1>(x) }""",
    },
    "infinite-extreme": {
        "an infinite extreme": """(float[N,T] x) => (float[] y) {
            z = Sub(x, x)  l = Log(z)  y = ReduceMax(l) }""",
    },
    "lost-nan": {"a missing value": "(float[N] x) => (float[] y) { y = Tanh(x) }"},
    "absorbing-zero": {
        "a missing value times 0": """(float[N] x) => (float[] y) {
            c = Constant<value_float=0.0>()  y = Mul(x, c) }""",
    },
    "infinite-root": {
        "a root of minus infinity": """(float[N] x) => (float[] y) {
            c = Constant<value_float=0.5>()  y = Pow(x, c) }""",
    },
    "tiny-divisor": {"a subnormal divisor": "(float[N] x) => (float[] y) { y = Div(x, x) }"},
    "small-erf": {
        "erf of a tiny number": "(float[N] x) => (float[] y) { e = Erf(x)  y = Div(e, x) }",
    },
    "double-erf": {"erf of a double": "(double[N] x) => (double[] y) { y = Erf(x) }"},
    "gelu-tail": {
        "GELU of large numbers": '(float[N] x) => (float[] y) { y = Gelu<approximate="tanh">(x) }',
    },
    "sigmoid-tail": {
        "a gate on large numbers": """(float[N] x) => (float[] y) {
            c = Constant<value_float=1.702>()  p = Mul(x, c)  s = Sigmoid(p)  y = Mul(x, s) }""",
    },
    "saturation": {
        "saturated functions": """(float[N] x) => (float[] y, float[] z) {
            t = Tanh(x)  y = Floor(t)  s = Sigmoid(x)  z = Ceil(s) }""",
    },
    "merged-factors": {
        "two factors before a rounding": """(float[N] x) => (float[] y) {
            a = Constant<value_float=0.1>()  b = Constant<value_float=30.0>()
            p = Mul(x, a)  q = Mul(p, b)  y = Ceil(q) }""",
    },
    "rounded-mean": {
        "a mean that is rounded": """(float[41] x) => (float[] y) {
            m = ReduceMean(x)  y = Floor(m) }""",
    },
    "rounded-division": {
        "a quotient that is rounded": """(int64[N,T] x) => (float[] y) {
            c = Constant<value_float=41.0>()  f = CastLike(x, c)  p = Mul(f, c)  d = Div(p, c)
            y = Floor(d) }""",
    },
    "strided-slice": {
        "a stride after a softmax": """(float[N,6] x) => (float[] y) {
            s = Softmax(x)  a = Constant<value_ints=[0]>()  b = Constant<value_ints=[6]>()
            one = Constant<value_ints=[1]>()  two = Constant<value_ints=[2]>()
            y = Slice(s, a, b, one, two) }""",
    },
    "skipping-convolution": {
        "stride after a softmax": """(float[N,2,7,6] x) => (float[] y) {
            s = Softmax<axis=3>(x)  y = Conv<strides=[2,2]>(s, tall) }""",
        "stride after a reshape": """(float[N,48] x) => (float[] y) {
            s = Constant<value_ints=[-1,2,4,6]>()  r = Reshape(x, s)
            y = Conv<strides=[2,2]>(r, point) }""",
    },
    "dynamic-broadcast": {
        "a slice of a sum with one row": """(float[N,6] x) => (float[] y) {
            top = ReduceMax<axes=[0]>(x)  three = Concat<axis=0>(top, top, top)
            last = Constant<value_ints=[1]>()  end = Constant<value_ints=[3]>()
            s = Add(x, three)  y = Slice(s, last, end) }""",
        "a slice of two dynamic axes": """(float[N,6] x, float[T,6] z) => (float[] y) {
            one = Constant<value_ints=[1]>()  end = Constant<value_ints=[9]>()
            a = Less(x, x)  b = Equal(z, z)  c = Xor(a, b)  s = Slice(c, one, end)
            y = Cast<to=1>(s) }""",
    },
    "absorbing-operand": {
        "none of the bits of some positions": """(int64[N,T] x) => (int64[] y) {
            z = Constant<value_int=0>()  places = NonZero(x)  y = BitwiseAnd(z, places) }""",
    },
    "slice-of-one": {
        "one row or none": """(float[N,6] x) => (float[] y) {
            top = ReduceMax<axes=[0]>(x)  e = Exp(top)  n = Shape<end=1>(x)
            one = Constant<value_ints=[1]>()  y = Slice(e, n, one) }""",
    },
    "restated-extent": {
        "the best of a symbolic number": """(float[N,T] x) => (float[] y) {
            k = Shape<start=1>(x)  best, places = TopK(x, k)  y = Concat<axis=0>(best, x) }""",
    },
    "followed-expression": {
        "a choice and a conjunction by ones": """(float[N,T] x) => (float[] y, bool[] z) {
            s = Shape(x)  c = ConstantOfShape<value=bool[1] {1}>(s)  a = ReduceMax(x)  b = Neg(a)
            y = Where(c, a, b)  l = Less(b, a)  z = And(c, l) }""",
        "a causal mask and a padding mask": """(int64[N,T] x) => (float[] y) {
            zero = Constant<value_int=0>()  one = Constant<value_int=1>()
            axis = Constant<value_ints=[1]>()  s = Shape(x)  t = Gather(s, one)
            keys = Range(zero, t, one)  queries = Unsqueeze(keys, axis)
            causal = LessOrEqual(keys, queries)  rows = Unsqueeze(x, axis)  real = Cast<to=9>(rows)
            both = And(causal, real)  y = Cast<to=1>(both) }""",
        "cubic resizing to a fixed size": """(float[1,1,N,T] x) => (float[] y) {
            s = Constant<value_ints=[1,1,6,11]>()
            y = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, , , s) }""",
    },
    "dropped-broadcast": {
        "a product of stretched queries": """(float[N,T,6] x, float[1,1,6] q) => (float[] y) {
            s = Shape(x)  e = Expand(q, s)  n = Neg(e)  y = MatMul(n, w) }""",
        "a product of zeros": """(float[N,T,6] x) => (float[] y) {
            s = Shape(x)  z = ConstantOfShape(s)  y = MatMul(z, w) }""",
        "a product of an empty sum": """(float[1,T,6] x) => (float[] y) {
            a = Constant<value_int=0>()  z = CumSum<exclusive=1>(x, a)  y = MatMul(z, w) }""",
        "a product of a choice that is always the same": """(float[N,T,6] x) => (float[] y) {
            s = Shape(x)  c = ConstantOfShape<value=bool[1] {1}>(s)
            a = Constant<value_float=2.0>()  b = Neg(a)  z = Where(c, a, b)  y = MatMul(z, w) }""",
        "an exponent of ones and a factor of zeros": """(float[N,T] x) => (float[] y, int64[] z) {
            s = Shape(x)  ones = ConstantOfShape<value=float[1] {1}>(s)  top = ReduceMax(x)
            y = Pow(top, ones)  zeros = ConstantOfShape<value=int64[1] {0}>(s)
            whole = Cast<to=7>(top)  z = Mul(whole, zeros) }""",
        "a pointwise convolution of a tile": """(float[1,2,1,1] x) => (float[] y) {
            r = Constant<value_ints=[3,1,4,5]>()  t = Tile(x, r)  y = Conv(t, point) }""",
    },
    "scan-idle-input": {
        "a state that no step reads": """(float[T,6] x, float[6] s) => (float[] z, float[] y) {
            z, y = Scan<num_scan_inputs=1, body = b (float[6] h, float[6] q)
                => (float[6] g, float[6] o) { g = Tanh(q)  o = Neg(q) }>(s, x) }""",
        "a piece without items": """(float[T,6] x, int64[6] s) => (int64[] z, float[] y) {
            z, y = Scan<num_scan_inputs=1, body = b (int64[6] h, float[6] q)
                => (int64[6] g, float[0] o) { c = Constant<value_ints=[0]>()
                g = Neg(h)  o = Slice(q, c, c) }>(s, x) }""",
        "a state that is multiplied by 0": """(int32[T,6] x, int32[6] s) => (int32[] z, int32[] y) {
            z, y = Scan<num_scan_inputs=1, body = b (int32[6] h, int32[6] q)
                => (int32[6] g, int32[6] o) { c = Constant<value=int32 {0}>()
                p = Add(h, q)  g = Mul(p, c)  o = Neg(h) }>(s, x) }""",
    },
    "scan-unseen-size": {
        "a batch that is a product of sizes": """(float[N,T,3,4] x) => (float[] y) {
            s = Constant<value_ints=[-1,3,4]>()  rows = Reshape(x, s)
            t = Transpose<perm=[1,0,2]>(rows)
            y = LSTM<hidden_size=2>(t, gates, loop) }""",
    },
    "scan-without-steps": {
        "a scan over all but the first": """(float[T,6] x, float[6] s) => (float[] z) {
            one = Constant<value_ints=[1]>()  n = Shape<end=1>(x)  rest = Slice(x, one, n)
            rows = Shape<end=1>(rest)  count = Squeeze(rows)
            z = Loop<body = b (int64 i, bool c, float[6] h) => (bool d, float[6] g) {
                d = Identity(c)  q = Gather(rest, i)  g = Add(h, q) }>(count, , s) }""",
    },
    "typed-scan-without-steps": {
        "a count over all but the first": """(float[T] x, int32[2] s) => (int32[] z) {
            n = Size(x)  one = Constant<value_int=1>()  count = Sub(n, one)
            z = Loop<body = b (int64 i, bool c, int32[2] h) => (bool d, int32[2] g) {
                d = Identity(c)  g = Add(h, h) }>(count, , s) }""",
    },
    "scan-of-one-step": {
        "a range as long as a count": """(float[T] x) => (int64[] y) {
            one = Constant<value_int=1>()  zero = Constant<value_float=0.0>()
            mask = Greater(x, zero)  kept = Compress(x, mask)  n = Size(kept)
            y = Loop<body = b (int64 i, bool c) => (bool d, int64[] o) {
                d = Identity(c)  z = Sub(n, n)  r = Range(z, n, one)
                o = Add(r, i) }>(one, "") }""",
    },
    "matrix-of-sizes": {
        "a shape as a column": """(float[N,6] x) => (int64[] y) {
            s = Shape(x)  column = Constant<value_ints=[2, 1]>()  y = Reshape(s, column) }""",
    },
    "symbolic-mean": {
        "gated normalizations of a padded signal": """(float[N,2,T] x) => (float[] y4) {
            four = Constant<value_ints=[4]>()  zeros = Constant<value_ints=[0, 0, 0, 0, 0]>()
            n = Shape<start=2>(x)  rest = Mod(n, four)  more = Sub(four, rest)
            pads = Concat<axis=0>(zeros, more)  y0 = Pad(x, pads)
            ones = Constant<value_floats=[1.0, 1.0]>() """
        + " ".join(
            f"n{i} = InstanceNormalization(y{i}, ones, ones)  g{i} = Mul(n{i}, y{i})"
            f"  s{i} = Sigmoid(g{i})  y{i + 1} = Add(y{i}, s{i})"
            for i in range(4)
        )
        + "}",
    },
    "wide-concat": {
        "a matmul of 300 columns": """(float[N,300] x) => (float[] y) {
            n = Constant<value_ints=[300, 1]>()  v = ConstantOfShape<value=float[1] {2}>(n)
            """
        + ", ".join(f"c{i}" for i in range(300))
        + " = Split<axis=1, num_outputs=300>(x)  all = Concat<axis=1>("
        + ", ".join(f"c{i}" for i in reversed(range(300)))
        + ")  y = MatMul(all, v) }",
    },
    "slow-clamp": {
        "pools that are joined and thinned out": """(float[1,1,T] y0) => (float[] y4) {
            one = Constant<value_ints=[1]>()  two = Constant<value_ints=[2]>()
            last = Constant<value_ints=[-1]>() """
        + " ".join(
            f"p{i} = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(y{i})"
            f"  c{i} = Concat<axis=2>(p{i}, y{i})  y{i + 1} = Slice(c{i}, one, last, two, two)"
            for i in range(4)
        )
        + "}",
    },
    "size-in-scan": {
        "a sum of more rows at each step": """(float[T,6] x) => (float[] y) {
            n = Shape<end=1>(x)  count = Squeeze(n)  zero = Constant<value_ints=[0]>()
            y = Loop<body = b (int64 i, bool c) => (bool d, float[] o) {
                d = Identity(c)  end = Unsqueeze(i, zero)  rows = Slice(x, zero, end)
                shape = Shape(rows)  ones = ConstantOfShape<value=float[1] {1}>(shape)
                both = Concat<axis=0>(rows, ones)  o = ReduceSum(both, zero) }>(count, "") }""",
    },
    "broadcast-in-scan": {
        "a state that is stretched": """(float[T,3,6] x, float[1,6] s) => (float[] z, float[] y) {
            z, y = Scan<num_scan_inputs=1, body = b (float[1,6] h, float[3,6] q)
                => (float[1,6] g, float[6,3] o) {
                    m = ReduceMax<axes=[0]>(q)  g = Add(h, m)  shape = Shape(q)
            e = Expand(g, shape)
                    o = Transpose(e) }>(s, x) }""",
    },
    "scan-over-constant": {
        "a scan over weights": """(float[6] s) => (float[] z, float[] y) {
            z, y = Scan<num_scan_inputs=1, body = b (float[6] h, float[6] q)
                => (float[6] g, float[6] o) { p = Tanh(q)  g = Add(h, p)  o = Neg(g) }>(s, w) }""",
    },
}
LARGE = [{"x": np.float32([-6e4, -100, 1, 2, 100])}]
SAMPLES = {
    "pools that are joined and thinned out": [{"y0": noise(1, 1, n)} for n in (50, 77)],
    "a missing value": [{"x": np.float32([np.nan, 1])}],
    "a missing value times 0": [{"x": np.float32([np.nan, 1])}],
    "a root of minus infinity": [{"x": np.float32([-np.inf, 4])}],
    "a subnormal divisor": [{"x": np.float32([1e-40, 1])}],
    "erf of a tiny number": [{"x": np.float32([3e-12, -1e-6, 0.12, 0.13])}],
    "erf of a double": [{"x": np.float64([0.5])}],
    "GELU of large numbers": LARGE,
    "a gate on large numbers": LARGE,
    "saturated functions": LARGE,
    "two factors before a rounding": [{"x": np.arange(200, dtype=np.float32)}],
    "a mean that is rounded": [{"x": np.ones(41, np.float32)}],
    "the phase of a steady signal": [{"x": np.full((1, 40, 1), x, np.float32)} for x in noise(50)],
    "a slice of a sum with one row": [{"x": noise(n, 6)} for n in (1, 3)],
    "a slice of two dynamic axes": [{"x": noise(n, 6), "z": noise(3, 6)} for n in (1, 3)],
    "a sum of no columns": [{"x": noise(2, n)} for n in (0, 3)],
}
ANSWERS = {
    "the phase of a steady signal": [[np.zeros((1, 5, 11, 1), bool)]] * 50,
    "erf of a double": [[np.float64([0.5204998778130465])]],
}


def source_of(text):
    used = {key: x for key, x in WEIGHTS.items() if re.search(rf"[ (]{key}[,)]", text)}
    return model(text, opset=17 if "<axes" in text else 21, **used)


def assert_right_in_tract(title, source, path):
    samples = SAMPLES.get(title) or samples_for(source)
    assert_agree(in_tract(path, samples), ANSWERS.get(title) or in_onnxruntime(source, samples))
