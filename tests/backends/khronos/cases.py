"""Small models that use every operation, each as a function and its inputs."""

import math

import numpy as np

from nnef_io import ops
from nnef_io.ir.types import BOOL, DTYPES, F16, F32, I32, I64, U8
from nnef_io.ops.elementwise import BINARY, UNARY

CASES = {}
_rng = np.random.default_rng(6)


def case(name, function, *inputs):
    assert name not in CASES
    CASES[name] = function, [np.asarray(x) for x in inputs]


def floats(*shape, dtype="f4"):
    return _rng.normal(size=shape).astype(dtype)


def integers(low, high, *shape, dtype="i8"):
    return _rng.integers(low, high, shape).astype(dtype)


def flags(*shape):
    return _rng.random(shape) < 0.5


def applying(op):
    return lambda *xs: xs[0].builder.apply_all(op, *xs)


def with_constants(function, *arrays):
    return lambda *xs: function(*xs, *(xs[0].builder.constant(a) for a in arrays))


def _elementwise():
    ties = np.array([-2.5, -1.5, -0.5, 0, 0.49999997, 0.5, 1.5, 2.5, 8388609, 0.3], "f4")
    for name, (_, kinds) in UNARY.items():
        if "f" in kinds:
            inside = np.tanh(floats(2, 3)) + 2 * (name in ("log", "sqrt", "acosh"))
            case(name, applying(ops.Unary(name)), ties if name == "round_even" else inside)
        if "f" in kinds and "i" in kinds:
            case(f"{name}-i8", applying(ops.Unary(name)), np.arange(-128, 128).astype("i1"))
    case("not", lambda x: ~x, flags(5))
    case("nan", ops.is_nan, np.array([1, np.nan, np.inf], "f4"))
    for name, (_, kinds) in BINARY.items():
        function = applying(ops.Binary(name))
        if "b" in kinds:
            case(f"{name}-bool", function, flags(9, 1), flags(1, 9))
        if "f" in kinds:
            case(name, function, abs(floats(3, 1)) + 1, floats(1, 4))
        if "f" in kinds and name != "pow":
            for dtype in "i1", "u1":
                every = np.arange(256).astype(dtype)
                case(f"{name}-{dtype}", function, every[:, None], every[None, 1:])
    case("pow-i32", lambda x, y: x**y, integers(-4, 5, 9, 1), integers(-2, 9, 1, 12))
    case("div-large", lambda x, y: x / y, 2**24 - integers(1, 99, 40, 1), integers(1, 60, 1, 40))
    case("mod", lambda x, y: ops.remainder(x, y, False), integers(-50, 50, 20), [-7, 3] * 10)
    case("select-literal", lambda c, x: ops.where(c, x, 2), flags(4, 1), floats(1, 3))
    case("select-only-literals", lambda c, x: ops.where(c, ops.like(1, x), 2), flags(4), floats())
    case("select-integers", lambda c, x: ops.where(c, x, 2), flags(4, 1), integers(0, 9, 1, 3))
    case("select-infinity", lambda c, x: ops.where(c, x, -math.inf), flags(4), floats(4))
    case("select-logicals", ops.where, flags(4), flags(4), flags(4))
    case("extreme-literals", lambda x: [x * 1e-42, x - 3e38, -2.5 * x, x + 1e-7], floats(3))
    case("half", with_constants(lambda x, w: x * w, floats(90, dtype="f2")), floats(90, dtype="f2"))
    case("double", with_constants(lambda x, w: x + w, floats(9, dtype="f8")), floats(9, dtype="f8"))
    spread = np.array([-300.7, -128.5, -1.9, -0.2, 0, 0.7, 127.9, 255.5, 70000.2, np.nan], "f4")
    for name in "bool", "i8", "u8", "i16", "u16", "i32", "i64":
        case(f"cast-float-{name}", applying(ops.Cast(DTYPES[name])), spread)
        case(f"cast-integer-{name}", applying(ops.Cast(DTYPES[name])), integers(-70000, 70000, 30))
    case("cast-logical", lambda x: [ops.cast(x, F32), ops.cast(x, U8)], flags(6))
    case("cast-half", lambda x: ops.cast(ops.cast(x, F16), F32), spread[:-2])


def _layout():
    kinds = {"f32": floats, "bool": flags, "i64": lambda *shape: integers(-(2**31), 2**31, *shape)}
    for kind, make in kinds.items():
        case(f"same-{kind}", lambda x, y: [x, x, y], make(2, 3), make())
        case(f"twice-{kind}", lambda x: [ops.flatten(x)] * 2, make(2, 3))
        case(f"to-rank-0-{kind}", lambda x: ops.reshape(x, []), make(1, 1))
        case(f"join-{kind}", with_constants(lambda *xs: ops.concat(xs, 1), make(2, 1)), make(2, 3))
        for rank, shape in {2: (3, 5), 7: (2, 3, 1, 2, 2, 3, 5)}.items():
            x, name = make(*shape), f"{kind}-{rank}"
            case(f"transpose-{name}", lambda x: ops.transpose(x, range(x.rank)[::-1]), x)
            case(f"move-{name}", lambda x: ops.move_axis(x, 0, -1), x)
            case(f"slice-{name}", lambda x: ops.narrow(x, -1, 1, 5, 2), x)
            case(f"reverse-{name}", lambda x: ops.reverse(x, -1), x)
            case(f"tile-{name}", lambda x: ops.tile(x, [2, *[1] * (x.rank - 2), 3]), x)
            case(f"stretch-{name}", lambda x: ops.broadcast_to(x, [2, *x.shape]), x)
            for mode in ops.padding.MODES:
                amounts = [(1, 0), *[(0, 0)] * (rank - 2), (2, 3)]
                padded = lambda x, a=amounts, mode=mode: ops.pad(x, a, mode, 1)  # noqa: E731
                case(f"pad-{mode}-{name}", padded, x // 1024 if kind == "i64" else x)
        case(f"empty-{kind}", lambda x: ops.narrow(x, 1, 1, 1), make(2, 3))
        case(f"constant-{kind}", with_constants(lambda x, *c: c, make(), make(1), make(70)), make())
    for begin, stride in (0, 2), (1, 2), (0, 4), (2, 3), (3, 9):
        every = lambda x, b=begin, s=stride: ops.narrow(ops.flatten(x), 0, b, 9, s)  # noqa: E731
        case(f"every-{stride}-from-{begin}", every, floats(3, 3))
    case("reverse-long", lambda x: ops.reverse(x, 0), floats(100))
    case("pad-infinity", lambda x: ops.pad(x, [(1, 2)], value=-math.inf), floats(3))
    case("empty-input", lambda x, y: x.builder.apply(ops.Concat(0), x, y), floats(0), floats(2))
    case("filled", lambda x: x + ops.full(2, [300, 300], x), floats())
    case("iota", lambda x: ops.cast(ops.iota(x.builder, 70000), F32) + x, floats())
    case("require", lambda x, c: ops.require(x, c, "it holds"), floats(3), True)


def _indexing():
    for kind, x in {
        "f32": floats(3, 4, 5),
        "bool": flags(3, 4, 5),
        "i64": integers(-99, 99, 3, 4, 5),
    }.items():
        lines = np.argsort(floats(2, 4, 4), 1)[:, :3] - 2
        tuples = np.array([[[0, -1], [2, 1]], [[-2, 0], [1, 3]]])
        uses = {
            "gather": (lambda x, i: ops.gather(x, i, 1), integers(-4, 4, 5, 9)),
            "gather-one": (lambda x, i: ops.gather(x, i, 2), np.array(-2)),
            "gather-elements": (lambda x, i: ops.gather_elements(x, i, 1), lines),
            "gather-nd": (ops.gather_nd, tuples),
            "gather-nd-batch": (lambda x, i: ops.gather_nd(x, i, 1), integers(-4, 4, 3, 2, 1)),
        }
        for name, (function, indices) in uses.items():
            case(f"{name}-{kind}", function, x, indices)
            case(f"{name}-{kind}-constant", with_constants(function, indices), x)
        for how in ["none"] if kind == "bool" else ops.indexing.REDUCTIONS:
            repeats = how != "none"
            uses = {
                "elements": (
                    lambda x, u, i, how=how: ops.scatter_elements(x, i, u, 1, how),
                    x[:2, 1:, 1:], lines // (1 + repeats),
                ),
                "nd": (
                    lambda x, u, i, how=how: ops.scatter_nd(x, i, u, how),
                    x[1:, 2:], tuples // (1 + 3 * repeats),
                ),
            }  # fmt: skip
            for name, (function, updates, indices) in uses.items():
                name = f"scatter-{name}-{how}-{kind}"
                case(name, function, x, updates, indices)
                case(f"{name}-constant", with_constants(function, indices), x, updates)
    table = integers(-128, 128, 50, 8, dtype="i1")
    case("gather-packed", with_constants(lambda i, t: ops.gather(t, i) + 1, table), [3, -1])
    case("frames", lambda x: ops.frames(x, 0, 4, 2), floats(12))


def _reductions():
    kinds = {
        "f32": floats(3, 7, 2),
        "i32": integers(-3, 4, 3, 7, 2, dtype="i4"),
        "u8": integers(0, 4, 3, 7, 2, dtype="u1"),
    }
    for kind, x in kinds.items():
        for name in "sum", "product", "min", "max", *["mean"] * (kind == "f32"):
            case(f"reduce-{name}-{kind}", applying(ops.Reduce(name, (1, 2))), x)
        for on in False, True:
            case(f"argmax-{on}-{kind}", applying(ops.ArgReduce("max", 1, on)), x)
            case(f"argmin-{on}-{kind}", applying(ops.ArgReduce("min", 1, on)), x)
            case(f"cumsum-{on}-{kind}", applying(ops.CumSum(1, on, not on)), x)
            case(f"cumsum-both-{on}-{kind}", applying(ops.CumSum(1, on, on)), x)
            for k in 1, 3, 7:
                case(f"top-{k}-{on}-{kind}", applying(ops.TopK(1, k, on)), x)
    ends = np.array([-np.inf, 2, -np.inf, np.inf, 2, -np.inf], "f4")
    case("top-infinities", lambda x: [*ops.top_k(x, 0, 4), *ops.top_k(x, 0, 6)], ends)
    case("top-of-many", applying(ops.TopK(0, 20)), floats(5000))
    case("any-all", lambda x: [ops.reduce("any", x, [0]), ops.reduce("all", x, [1])], flags(3, 3))
    case("long-mean", lambda x: ops.reduce("mean", x), np.full((2, 700_001), 0.1, "f4"))
    case("sum-of-nothing", applying(ops.Reduce("sum", (1,))), floats(2, 0))


def _products():
    shapes = [((2, 3), (3, 4)), ((2, 5, 3), (3, 4)), ((5, 3), (2, 3, 4)), ((2, 1, 5, 3), (3, 3, 4))]
    for i, (a, b) in enumerate(shapes):
        case(f"matmul-{i}", ops.matmul, floats(*a), floats(*b))
        flipped = [floats(*shape).swapaxes(-1, -2).copy() for shape in (a, b)]
        case(f"matmul-transposed-{i}", lambda a, b: ops.matmul(a, b, True, True), *flipped)
    case("matmul-integers", ops.matmul, integers(-9, 9, 2, 3), integers(-9, 9, 3, 4))
    case("einsum", lambda a, b: ops.einsum("iij,bjk->kb", [a, b]), floats(3, 3, 2), floats(4, 2, 5))
    windows = [
        ops.Window((3,), (1,), (2,), ((1, 0),)),
        ops.Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))),
        ops.Window((3, 2), (2, 3), (2, 1), ((2, 1), (0, 1))),
        ops.Window((2, 1, 3), (1, 2, 2), (1, 1, 1), ((1, 0), (0, 0), (1, 1))),
    ]
    for i, window in enumerate(windows):
        x = floats(2, 4, *[6] * len(window.size))
        for groups in 1, 2, 4:
            w, bias = floats(4, 4 // groups, *window.size), floats(1, 4)
            for op in ops.Conv(window, groups), ops.Deconv(window, groups):
                name = f"{type(op).__name__}-{i}-{groups}"
                case(name, with_constants(applying(op), w, bias), x)
                case(f"{name}-live", applying(op), x, w)
        for name in "max", "mean", "padded_mean":
            case(f"pool-{name}-{i}", applying(ops.Pool(name, window)), x - 3)
    case("pool-integers", applying(ops.Pool("max", windows[2])), integers(-9, 0, 1, 2, 5, 5))


def _composites():
    x, channel = floats(2, 4, 3, 3) * 3, [abs(floats(4)) + 0.5 for _ in range(4)]
    plain = [
        ops.Softmax((1,)), ops.Softmax((2, 3)), ops.LogSoftmax((1,)), ops.Gelu(), ops.Gelu(True),
        ops.Silu(), ops.LeakyRelu(-0.2), ops.Elu(), ops.Elu(2.0, 1.5), ops.HardSigmoid(0.2, 0.5),
        ops.HardSwish(), ops.Softplus(), ops.Mish(), ops.RmsNorm(2, 1e-5), ops.Lrn(3, 0.1, 0.75, 1),
    ]  # fmt: skip
    for op in plain:
        case(repr(op), applying(op), x)
        case(f"{op}-half", applying(op), x.astype("f2"))
    case("layer-norm", with_constants(applying(ops.LayerNorm(3, 1e-5)), floats(3), floats(3)), x)
    case("batch-norm", with_constants(applying(ops.BatchNorm(1e-3)), *channel), x)
    case("instance-norm", applying(ops.InstanceNorm(1e-3)), x, *channel[:2])
    case("group-norm", applying(ops.GroupNorm(2, 1e-3)), x, *channel[:2])
    case("fft", applying(ops.Fft(1)), floats(2, 12, 2))
    for mode in ops.resize.MODES:
        for sizes in (6, 6), (6, 9), (2, 40):
            resize = ops.Resize((2, 4, *sizes), (0.0,) * 4, mode)
            case(f"resize-{mode}-{sizes}", applying(resize), x)
        for padding in ops.sampling.PADDINGS:
            sample = applying(ops.GridSample(mode, padding))
            case(f"sample-{mode}-{padding}", sample, x, floats(2, 3, 2, 2))

    scale, zero = np.array([0.05, 0.01, 0.2, 0.125], "f4"), np.array([3, 0, 128, 77], "u1")

    def both(x, scale, zero):
        levels = x.builder.apply(ops.Quantize(0, 255), x, scale, zero)
        return levels, x.builder.apply(ops.Dequantize(), levels, scale, zero)

    case("quantize", with_constants(both, scale[0], zero[0]), x)
    case("quantize-per-axis", with_constants(both, scale, zero), x)
    case("quantize-live", both, x, scale, zero)
    a, w = integers(0, 256, 1, 2, 5, 5, dtype="u1"), integers(-128, 128, 5, 20, dtype="i1")
    zeros = np.array(9, "u1"), np.array(-3, "i1")
    case("integer-matmul", with_constants(applying(ops.IntegerMatMul()), w, *zeros), a)
    conv = ops.IntegerConv(ops.Window((2, 5), (1, 1), (1, 1), ((1, 1), (0, 0))))
    case("integer-conv", with_constants(applying(conv), w.reshape(5, 2, 2, 5), *zeros), a)

    gates = (("Sigmoid", 0, 0), ("Tanh", 0, 0), ("Tanh", 0, 0))
    for op, count in (ops.Rnn(gates[1:2]), 1), (ops.Gru(gates[:2], True), 3), (ops.Lstm(gates), 4):
        weights = floats(count * 3, 4), floats(count * 3, 3), floats(2, count * 3)
        given = [floats(5, 2, 4), *weights, *[floats(1, 2, 3)] * (1 + (count == 4))]
        case(op.name, applying(op), *given)
        case(f"{op.name}-lengths", applying(op), *given, np.array([5, 2], "i4"))


def _loops():
    def running(x, start, w):
        def step(states, items):
            total = states[0] + items[0] * w
            return [total, ~states[1]], [total, ops.where(states[1], total, -total), items[0]]

        last, pieces = ops.scan(step, [start, x.builder.constant(True)], [x], reverse=True)
        return [*last, *pieces]

    case("scan", with_constants(running, floats(1, 70)), floats(4, 70), floats(1, 70))
    case("scan-integers", with_constants(running, [[2, 3]]), integers(0, 9, 4, 2), [[1, 1]])
    case("scan-no-steps", with_constants(running, floats(1, 3)), floats(0, 3), floats(1, 3))

    def nested(x):
        def inner(states, items):
            return [ops.erf(states[0] + items[0])], []

        def outer(states, items):
            return ops.scan(inner, states, [ops.squeeze(items[0], 0)])[0], []

        return ops.scan(outer, [ops.full(0, [1], x)], [x])[0]

    def foreseen(x):
        positions = ops.cast(ops.true_positions(ops.full(1, [70], x)), F32)
        return ops.scan(lambda s, items: ([s[0] * items[0] + positions], []), [positions], [x])[0]

    case("size-from-constants", foreseen, floats(3))
    case("scan-nested", nested, floats(3, 4))
    case("counting", lambda x: ops.cumsum(ops.cast(ops.cast(x, BOOL), I32), 0), floats(9))
    case("position", lambda x: ops.gather(x, ops.cast(ops.reduce("max", x), I64) - 1), floats(9))


for _add in _elementwise, _layout, _indexing, _reductions, _products, _composites, _loops:
    _add()
