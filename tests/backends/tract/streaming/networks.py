"""Random networks along a time axis, of the layers that streaming models are made of."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

END = 2**62


class Network:
    """Every layer maps `[batch, 4, time]` to the same."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.layers = [], [], []
        self.batch = self.pick(1, 1, 2, "N")

    def pick(self, *options):
        return self.random.choice(options)

    def node(self, operator, *inputs, **attributes):
        name = f"{operator}{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, items):
        array = np.asarray(items)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def noise(self, *shape):
        return self.numbers.standard_normal(shape) / 2

    def conv(self, x, size=None, **attributes):
        groups, size = self.pick(1, 1, 4), size or self.pick(1, 2, 3, 5)
        attributes = attributes or {
            "strides": [self.pick(1, 1, 2, 3)],
            "dilations": [self.pick(1, 1, 2, 3)],
            "pads": [self.pick(0, 0, 1, 2, 4), self.pick(0, 0, 1, 3)],
        }
        filter = self.noise(4, 4 // groups, size)
        return self.node(
            "Tanh", self.node("Conv", x, filter, self.noise(4), group=groups, **attributes)
        )

    def same_conv(self, x):
        return self.conv(x, self.pick(2, 4), strides=[self.pick(1, 2)], auto_pad="SAME_UPPER")

    def deconv(self, x):
        stride, size, groups = self.pick(1, 2, 3), self.pick(1, 2, 3, 4, 6), self.pick(1, 4)
        pads = [self.pick(0, size // 2), self.pick(0, size // 2)]
        attributes = {"strides": [stride], "pads": pads, "dilations": [self.pick(1, 1, 2)]}
        attributes |= {"output_padding": [self.pick(0, stride - 1)], "group": groups}
        filter = self.noise(4, 4 // groups, size)
        return self.node("ConvTranspose", x, filter, self.noise(4), **attributes)

    def pool(self, x):
        size, operator = self.pick(2, 3, 4), self.pick("MaxPool", "AveragePool")
        attributes = {"kernel_shape": [size], "strides": [self.pick(1, 2, 3)]}
        attributes |= {"pads": [self.pick(0, 1), self.pick(0, 1)], "ceil_mode": self.pick(0, 0, 1)}
        if operator == "AveragePool":
            attributes["count_include_pad"] = self.pick(0, 1)
        return self.node(operator, x, **attributes)

    def pad(self, x):
        amounts = [0, 0, self.pick(0, 1, 3), 0, 0, self.pick(0, 2)]
        return self.node("Pad", x, amounts, self.pick(0.0, 0.5), mode=self.pick("constant", "edge"))

    def crop(self, x):
        bounds = [self.pick(0, 1, 3)], [self.pick(END, -1, -2)]
        return self.node("Slice", x, *bounds, [2], [self.pick(1, 1, 2, 3)])

    def prefix(self, x):
        shape = self.node("Concat", self.node("Shape", x, end=2), [self.pick(1, 5)], axis=0)
        return self.node("Concat", self.node("Expand", self.noise(4, 1), shape), x, axis=2)

    def resize(self, x):
        attributes = {"mode": self.pick("nearest", "linear"), "nearest_mode": "floor"}
        attributes["coordinate_transformation_mode"] = self.pick("asymmetric", "half_pixel")
        return self.node("Resize", x, "", [1.0, 1.0, self.pick(2.0, 3.0)], **attributes)

    def shuffle(self, x):
        parts = self.node("Transpose", self.node("Reshape", x, [0, 2, 2, -1]), perm=[0, 1, 3, 2])
        return self.node("Tile", self.node("Reshape", parts, [0, 2, -1]), [1, 2, 1])

    def residual(self, x):
        size, dilation = self.pick(2, 3), self.pick(1, 2)
        reach = (size - 1) * dilation
        before, cut = self.pick(0, reach // 2, reach), self.pick(0, 1)
        pads = [0, 0] if cut else [before, reach - before]
        skip = self.node("Slice", x, [before], [before - reach or END], [2]) if cut else x
        branch = self.conv(x, size, dilations=[dilation], pads=pads)
        return self.node(self.pick("Add", "Mul", "Max"), skip, branch)

    def shortcut(self, x):
        normal = self.node("Softmax", x, axis=1)
        return self.node(
            "Add", self.conv(x, 3, strides=[2], pads=[1, 1]), self.conv(normal, 1, strides=[2])
        )

    def gate(self, x):
        mean = self.node(self.pick("ReduceMean", "ReduceMax"), x, [1])
        return self.node("Sub", x, self.node("Expand", mean, [1, 4, 1]))

    def norm(self, x):
        rows = self.node("Transpose", x, perm=[0, 2, 1])
        normal = self.node("LayerNormalization", rows, self.noise(4), self.noise(4), epsilon=0.1)
        return self.node("Transpose", self.node("MatMul", normal, self.noise(4, 4)), perm=[0, 2, 1])

    def recurrence(self, x):
        operator, gates = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
        weights = self.noise(1, 4 * gates, 4), self.noise(1, 4 * gates, 4), self.noise(1, 8 * gates)
        attributes = {"linear_before_reset": self.pick(0, 1)} if operator == "GRU" else {}
        rows = self.node("Transpose", x, perm=[2, 0, 1])
        y = self.node(operator, rows, *weights, hidden_size=4, **attributes)
        return self.node("Transpose", self.node("Squeeze", y, [1]), perm=[1, 2, 0])

    def positions(self, x):
        return self.node("Range", 0, self.node("Gather", self.node("Shape", x), 2), 1)

    def running_mean(self, x):
        count = self.node("Add", self.node("Cast", self.positions(x), to=TensorProto.FLOAT), 1.0)
        return self.node("Div", self.node("CumSum", x, 2, exclusive=self.pick(0, 1)), count)

    def unfold(self, x):
        size, step = self.pick(2, 3, 7), self.pick(1, 2, 4, 6)
        length = self.node("Gather", self.node("Shape", x), 2)
        starts = self.node("Range", 0, self.node("Sub", length, size - 1), step)
        indices = self.node("Add", self.node("Unsqueeze", starts, [1]), np.arange(size))
        return self.node("MatMul", self.node("Gather", x, indices, axis=2), self.noise(size))

    def attention(self, x):
        chunks = self.node("Div", self.positions(x), self.pick(1, 1, 2, 4))
        distance = self.node("Sub", self.node("Unsqueeze", chunks, [1]), chunks)
        near = self.node("Less", distance, self.pick(1, 2, 6))
        mask = self.node("And", near, self.node("GreaterOrEqual", distance, self.pick(0, -1)))
        rows = self.node("Transpose", x, perm=[0, 2, 1])
        scores = self.node("MatMul", self.node("Tanh", rows), x)
        if self.pick(0, 1):
            scores = self.node("Where", mask, scores, -np.inf)
        else:
            scores = self.node("Add", scores, self.node("Where", mask, 0.0, -1e9))
        mixed = self.node("MatMul", self.node("Softmax", scores), rows)
        return self.node("Transpose", mixed, perm=[0, 2, 1])

    def model(self, layers):
        y = "x"
        for layer in layers:
            y = getattr(self, layer)(y)
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [self.batch, 4, "T"])
        y = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "_".join(layers), [x], [y], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


LAYERS = (
    "conv", "conv", "same_conv", "deconv", "pool", "pad", "crop", "prefix", "resize", "shuffle",
    "residual", "shortcut", "gate", "norm", "recurrence", "running_mean", "unfold", "attention",
)  # fmt: skip


def random_network(seed):
    network = Network(seed)
    first = [LAYERS[seed % len(LAYERS)]]
    return network.model([*network.random.choices(LAYERS, k=network.pick(1, 2, 3)), *first])
