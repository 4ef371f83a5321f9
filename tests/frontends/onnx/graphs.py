"""Random ONNX graphs with symbolic sizes and random attributes.

Each step takes a draft and a float tensor, and gives another float tensor.
"""

import numpy as np
import onnx
from onnx import TensorProto as T

from tests.frontends.onnx.drafts import Draft, Rejected

STEPS = []
SHAPES = [
    ["N", 4, "H", "W"], ["N", 2, "H", 6], [1, 3, "H", "W"], ["N", "H", 4], ["N", 4, "W"],
    ["H", "W"], ["N", "H", "W", 3], [2, 4, 6, 5], ["H", 2, 3],
]  # fmt: skip
END = 2**63 - 1


def step(function):
    STEPS.append(function)
    return function


def random_graph(seed):
    """A model, and inputs for it at four sizes."""
    random = np.random.default_rng(seed)
    smallest = (1, 1, 1) if seed % 2 else (1, 4, 5)
    sizes = [smallest, (2, 5, 7), (3, 8, 4), (1, 9, 10)]
    d = Draft(random, [dict(zip("NHW", size, strict=True)) for size in sizes])
    shape = d.choose(*SHAPES)
    d.pool = [d.input(shape) for _ in range(d.integer(1, 2))]
    given = len(d.pool)
    wanted = given + d.integer(2, 7)
    while len(d.pool) < wanted:
        x, before = d.pool[-1] if random.random() < 0.8 else d.choose(*d.pool), len(d.nodes)
        try:
            d.pool.append(d.choose(*STEPS)(d, x))
        except Rejected:
            del d.nodes[before:]
    read = {x for node in d.nodes for x in node.input}
    made = d.pool[given:]
    return d.model([x for x in made if x not in read or random.random() < 0.15]), d.samples()


def edge_samples(source, ordinary, kind, seed):
    """Return variants of the ordinary samples that have one kind of edge value."""
    random = np.random.default_rng(seed)
    if kind == "short axes":
        sizes = [dict(zip("NHW", random.integers(0, 4, 3), strict=True)) for _ in range(6)]
        return [_cropped(source, ordinary[1], size) for size in sizes]
    return [{name: _at_edge(x, kind, random) for name, x in own.items()} for own in ordinary]


def _cropped(source, sample, sizes):
    shapes = {x.name: x.type.tensor_type.shape.dim for x in source.graph.input}
    return {
        name: x[tuple(slice(sizes.get(n.dim_param)) for n in shapes[name])].copy()
        for name, x in sample.items()
    }


def _at_edge(x, kind, random):
    if (x.dtype.kind == "i") != (kind == "indices"):
        return x
    if kind == "ties":
        return np.round(x * 2) / 2
    edges = {"nan": [np.nan], "infinities": [np.inf, -np.inf], "indices": [-2, 3, -11, 10, 2**40]}
    changed = x.copy()
    changed.flat[random.integers(x.size, size=2)] = random.choice(edges[kind], 2)
    return changed


def size_of(d, x, axis):
    return d.add("Gather", d.add("Shape", x), axis)


def positions(d, x, axis):
    """0, 1, 2, ... along an axis of `x`."""
    numbers = d.add("Range", 0, size_of(d, x, axis), 1)
    return d.add("Reshape", numbers, [-1] + [1] * (d.rank(x) - 1 - axis % d.rank(x)))


def operand(d, x):
    """Another tensor, or a constant that varies along some of the fixed axes."""
    if d.choose(True, False):
        return d.choose(*d.pool)
    first, *others = (a.shape for a in d.arrays[x])
    shape = [d.choose(n, 1) if all(o[i] == n for o in others) else 1 for i, n in enumerate(first)]
    return d.choose(d.noise(*shape[d.integer(0, len(shape)) :]), d.choose(0.0, 1.0, 2.0, -0.5))


def integers(d, x, dtype):
    """ONNX does not define the cast of a float that is out of range, so this clips it first."""
    return d.add("Cast", d.add("Clip", d.add("Mul", x, 5.0), -99.0, 99.0), to=dtype)


def window(d, x, dilates=True):
    count = d.rank(x) - 2
    if not 1 <= count <= 3:
        raise Rejected
    size = [d.integer(1, 3) for _ in range(count)]
    attributes = {"kernel_shape": size, "strides": [d.choose(1, 1, 2, 3) for _ in size]}
    if d.choose(True, False, False):
        attributes["strides"] = np.minimum(attributes["strides"], size).tolist()
        return attributes | {"auto_pad": d.choose("SAME_UPPER", "SAME_LOWER", "VALID")}
    dilations = {"dilations": [d.choose(1, 1, 2) for _ in size]} if dilates else {}
    return attributes | dilations | {"pads": [d.integer(0, n - 1) for n in size * 2]}


@step
def activation(d, x):
    names = "Relu Sigmoid Tanh Neg Abs Erf Softplus Gelu HardSwish Exp Sin Floor Round Sign Mish"
    if d.choose(True, False, False):
        return d.add(d.choose("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid"), x, alpha=0.3)
    return d.add(d.choose(*names.split()), x)


@step
def clip(d, x):
    return d.add("Clip", x, d.choose("", -0.5), d.choose(0.7, 6.0))


@step
@step
def arithmetic(d, x):
    operands = [x, operand(d, x)][:: d.choose(1, -1)]
    return d.add(d.choose("Add", "Sub", "Mul", "Mul", "Div", "Min", "Max"), *operands)


@step
def choice(d, x):
    mask = d.add(d.choose("Less", "GreaterOrEqual"), x, operand(d, x))
    return d.add("Where", mask, *[x, operand(d, x)][:: d.choose(1, -1)])


@step
def masked_by_position(d, x):
    axis = d.axis(x)
    place = positions(d, x, axis)
    bound = d.choose(d.integer(0, 4), positions(d, x, d.axis(x)), size_of(d, x, d.axis(x)))
    if d.choose(True, False):
        place = d.add(d.choose("Div", "Mod", "Mul", "Sub"), place, d.integer(2, 3))
        bound = d.add(d.choose("Div", "Sub", "Add"), bound, d.integer(1, 4))
    else:
        place = d.add("Mul", d.add("Cast", place, to=T.FLOAT), d.choose(0.5, 0.25, 2.0))
        bound = d.choose(0.3, 1.2)
    mask = d.add(d.choose("Less", "Equal", "Greater", "LessOrEqual"), place, bound)
    if d.choose(True, False):
        return d.add("Mul", x, d.add("Cast", mask, to=T.FLOAT))
    return d.add("Where", mask, x, operand(d, x))


@step
def through_integers(d, x):
    whole = integers(d, x, d.choose(T.INT64, T.INT32))
    divisor = np.array(d.choose(2, 3, -4), d.arrays[whole][0].dtype)
    result = d.add(d.choose("Div", "Mod", "Mul", "Max"), whole, divisor)
    return d.add("Cast", result, to=T.FLOAT)


@step
def integer_arithmetic(d, x):
    dtype = d.choose(T.INT64, T.INT32, T.INT8, T.UINT8)
    whole = [integers(d, y, T.INT32) for y in (x, d.choose(*d.pool))]
    name = d.choose("Add", "Sub", "Mul", "Min", "BitwiseAnd", "BitwiseXor")
    result = d.add(name, *(d.add("Cast", y, to=dtype) for y in whole))
    return d.add("Cast", result, to=T.FLOAT)


@step
def in_double(d, x):
    wide, other = (d.add("Cast", y, to=T.DOUBLE) for y in (x, operand(d, x)))
    return d.add("Cast", d.add(d.choose("Add", "Mul", "Div", "Max"), wide, other), to=T.FLOAT)


@step
def buckets(d, x):
    quotient = d.add("Div", d.add("Mul", x, 41.0), d.choose(41.0, 20.5, 82.0))
    if d.choose(True, False):
        return d.add(d.choose("Floor", "Ceil"), quotient)
    return d.add("Cast", d.add("GreaterOrEqual", quotient, 1.0), to=T.FLOAT)


@step
def filling(d, x):
    is_missing = d.add("IsNaN", x) if d.choose(True, False) else d.add("Not", d.add("Equal", x, x))
    return d.add("Where", is_missing, operand(d, x), x)


@step
def partial_function(d, x):
    return d.add(d.choose("Sqrt", "Log", "Reciprocal"), d.add("Add", x, 5.0))


@step
def lookup(d, x):
    """Read at indices that are an input, and so can be out of range."""
    axis, at = d.axis(x), d.indices()
    if d.choose(True, False):
        return d.add("Gather", x, at, axis=axis)
    return d.add("GatherND", x, d.add("Unsqueeze", at, [1]))


@step
def integer_division(d, x):
    """Divide by an input, which can be 0."""
    whole = integers(d, d.add("Unsqueeze", x, [-1]), T.INT64)
    divisor = d.add("Add", d.indices(), 2)
    return d.add("Cast", d.add(d.choose("Div", "Mod"), whole, divisor), to=T.FLOAT)


@step
def softmax(d, x):
    return d.add(d.choose("Softmax", "LogSoftmax", "Hardmax"), x, axis=d.axis(x))


@step
def reduction(d, x):
    name = d.choose("Sum", "Mean", "Max", "Min", "L2", "LogSumExp", "Prod")
    axes = list({d.axis(x) % d.rank(x) for _ in range(2)})
    return d.add(f"Reduce{name}", x, axes, keepdims=d.choose(0, 1, 1))


@step
def ranking(d, x):
    axis = d.axis(x)
    if d.choose(True, False):
        best = d.add(d.choose("ArgMax", "ArgMin"), x, axis=axis)
        return d.add("GatherElements", x, best, axis=axis)
    count = d.choose([1], [2], size_of(d, x, [axis]))
    return d.add("TopK", x, count, outputs=2, axis=axis, largest=d.integer(0, 1))[0]


@step
def cumulative_sum(d, x):
    return d.add("CumSum", x, d.axis(x), exclusive=d.integer(0, 1), reverse=d.integer(0, 1))


@step
@step
def transpose(d, x):
    d.axis(x)
    return d.add("Transpose", x, perm=d.random.permutation(d.rank(x)).tolist())


@step
def reshape(d, x):
    keep = d.axis(x) % d.rank(x)
    tail = d.choose([-1], [-1, 1], [2, -1], [-1, 2], size_of(d, x, [-1]))
    if isinstance(tail, str):
        return d.add("Reshape", x, d.add("Concat", [0] * keep + [-1], tail, axis=0))
    return d.add("Reshape", x, d.add("Concat", d.add("Shape", x, end=keep), tail, axis=0))


@step
def change_rank(d, x):
    if d.choose(True, False):
        return d.add("Flatten", x, axis=d.axis(x))
    return d.add(d.choose("Squeeze", "Unsqueeze"), x, [d.axis(x)])


@step
@step
def slicing(d, x):
    axis, stride = d.axis(x), d.choose(1, 1, 1, 2, 3, -1, -2)
    half = d.add("Div", size_of(d, x, [axis]), [2])
    bounds = [d.choose([0], [1], [-2], [-5], half), d.choose([END], [-1], [3], [7], half)]
    if stride < 0:
        bounds = [d.choose([-1], [3], half), d.choose([-END], [0], [-4])]
    return d.add("Slice", x, *bounds, [axis], [stride])


@step
def concatenation(d, x):
    return d.add("Concat", x, d.choose(*d.pool), axis=d.axis(x))


@step
def split(d, x):
    return d.choose(*d.add("Split", x, outputs=2, axis=d.axis(x), num_outputs=2))


@step
def padding(d, x):
    mode = d.choose("constant", "constant", "edge", "reflect", "wrap")
    amounts = [d.integer(-1 if mode == "constant" else 0, 2) for _ in range(2)]
    return d.add("Pad", x, amounts, d.choose("", 1.5), [d.axis(x)], mode=mode)


@step
def repetition(d, x):
    d.axis(x)
    if d.choose(True, False):
        return d.add("Tile", x, [d.choose(1, 1, 2) for _ in range(d.rank(x))])
    return d.add("Expand", x, d.add("Shape", d.choose(*d.pool)))


@step
def stretching(d, x):
    if d.choose(True, False, False):
        value = onnx.numpy_helper.from_array(np.float32([d.choose(0, 1, 0.5)]))
        return d.add("ConstantOfShape", d.add("Shape", x), value=value)
    axes = list({d.axis(x) % d.rank(x) for _ in range(2)})
    return d.add("Expand", d.add("ReduceMean", x, axes), d.add("Shape", x))


@step
def masked_twice(d, x):
    order = d.choose("LessOrEqual", "Greater", "Equal")
    causal = d.add(order, positions(d, x, d.axis(x)), positions(d, x, d.axis(x)))
    real = d.add("Greater", d.add("ReduceMean", x, [d.axis(x)]), -0.3)
    return d.add("Where", d.add(d.choose("And", "Or"), causal, real), operand(d, x), 0.0)


@step
def gathering(d, x):
    axis = d.axis(x)
    halves = d.add("Div", d.add("Range", 0, size_of(d, x, axis), 1), 2)
    return d.add("Gather", x, d.choose(0, -1, [0, -1], [[1, 0]], halves), axis=axis)


@step
def triangle(d, x):
    return d.add("Trilu", x, d.integer(-1, 2), upper=d.integer(0, 1))


@step
def selection(d, x):
    mask = d.add("Greater", x, d.choose(-0.5, -2.0))
    if d.choose(True, False):
        return d.add("Compress", x, d.add("Reshape", mask, [-1]))
    places = d.add("Transpose", d.add("NonZero", mask))
    return d.add("ScatterND", x, places, d.add("Neg", d.add("GatherND", x, places)))


@step
@step
def convolution(d, x):
    attributes, channels = window(d, x), d.extent(x, 1)
    groups, share = d.choose(1, channels), d.integer(1, 3)
    bias = d.choose("", d.noise(groups * share))
    if d.choose(True, True, False):
        weights = d.noise(groups * share, channels // groups, *attributes["kernel_shape"])
        return d.add("Conv", x, weights / 3, bias, group=groups, **attributes)
    weights = d.noise(channels, share, *attributes["kernel_shape"])
    return d.add("ConvTranspose", x, weights / 3, bias, group=groups, **attributes)


@step
def pooling(d, x):
    attributes = window(d, x, dilates=False)
    if d.choose(True, False, False, False):
        return d.add(d.choose("GlobalAveragePool", "GlobalMaxPool"), x)
    if "pads" in attributes:
        attributes["ceil_mode"] = d.integer(0, 1)
    pads = attributes.get("pads", [0 if attributes.get("auto_pad") == "VALID" else 3] * 6)
    for array in d.arrays[x]:  # onnxruntime makes up a window where none fits
        room = np.add(array.shape[2:], np.reshape(pads[: 2 * array.ndim - 4], (2, -1)).sum(0))
        if (room < attributes["kernel_shape"]).any():
            raise Rejected
    if d.choose(True, False):
        return d.add("MaxPool", x, **attributes)
    return d.add("AveragePool", x, count_include_pad=d.integer(0, 1), **attributes)


@step
def resizing(d, x):
    if d.rank(x) != 4:
        raise Rejected
    attributes = {
        "mode": d.choose("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": d.choose("half_pixel", "asymmetric", "align_corners"),
    }
    if d.choose(True, False):
        return d.add("Resize", x, "", [1, 1, d.choose(2.0, 0.5, 4.0), 2.0], **attributes)
    sizes = d.add("Concat", d.add("Shape", x, end=2), [d.integer(2, 9), 11], axis=0)
    return d.add("Resize", x, "", "", sizes, **attributes | {"mode": d.choose("linear", "cubic")})


@step
def normalization(d, x):
    if d.choose(True, False):
        scale, bias = d.noise(2, d.extent(x, -1))
        return d.add("LayerNormalization", x, scale, bias)
    scale, bias, mean, deviation = d.noise(4, d.extent(x, 1))
    if d.choose(True, False, False):
        return d.add("InstanceNormalization", x, scale, bias)
    return d.add("BatchNormalization", x, scale, bias, mean, deviation**2 + 0.1)


@step
@step
def product(d, x):
    if d.rank(x) >= 2 and d.choose(True, False):
        swapped = [*range(d.rank(x) - 2), d.rank(x) - 1, d.rank(x) - 2]
        return d.add("MatMul", x, d.add("Transpose", d.choose(x, *d.pool), perm=swapped))
    return d.add("MatMul", x, d.noise(d.extent(x, -1), *d.choose([], [1], [3], [4])) / 2)


@step
def recurrence(d, x):
    name, gates = d.choose(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, count = d.choose(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    shapes = [d.extent(x, 2)], [2], []
    w, r, bias = (d.noise(count, (2 if n else 4) * gates, *n) / 2 for n in shapes)
    results = d.add(name, x, w, r, bias, outputs=2, hidden_size=2, direction=direction)
    return d.choose(*results)


@step
def scanning(d, x):
    body = d.choose("Add(s, i)", "Max(s, i)", "Identity(i)", "Neg(s)", "Sub(i, s)")
    piece = d.choose("Identity(t)", "Mul(i, i)", "Identity(s)", "Relu(t)")
    graph = onnx.parser.parse_graph(f"b (s, i) => (t, o) {{ t = {body} o = {piece} }}")
    axis = d.axis(x)
    results = d.add(
        "Scan", d.add("ReduceMean", x, [axis], keepdims=0), x, outputs=2, body=graph,
        num_scan_inputs=1, scan_input_axes=[axis], scan_output_axes=[d.axis(x)],
        scan_input_directions=[d.integer(0, 1)], scan_output_directions=[d.integer(0, 1)],
    )  # fmt: skip
    return d.choose(*results)


@step
def looping(d, x):
    graph = onnx.parser.parse_graph(
        f"""b (int64 i, bool c, s) => (bool e, t, o) {{
            two = Constant <value = int64 {{2}}> ()
            early = Less(i, two)
            e = Identity({d.choose("c", "c", "early")})
            moved = Sub({x}, s)
            t = Where(early, moved, {d.choose("s", x)})
            o = Identity({d.choose("t", "moved")})
        }}"""
    )
    trips = d.choose(3, size_of(d, x, d.axis(x)))
    return d.choose(*d.add("Loop", trips, True, d.add("Relu", x), outputs=2, body=graph))


@step
def branching(d, x):
    by_size = d.add("Greater", size_of(d, x, d.axis(x)), d.integer(1, 5))
    by_data = d.add("Greater", d.add("ReduceMean", x, keepdims=0), 0.0)
    first, second = (
        onnx.parser.parse_graph(f"b () => (y) {{ y = {d.choose(*ways)} }}")
        for ways in [[f"Neg({x})", f"Tanh({x})", f"Concat <axis = 0> ({x}, {x})"]] * 2
    )
    return d.add("If", d.choose(by_size, by_data), then_branch=first, else_branch=second)
