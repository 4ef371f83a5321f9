"""Write random ONNX graphs as case folders for score.py.

    python -m tests.tools.coverage.random_graphs OUT --seeds A:B

A graph grows one node at a time. onnxruntime computes each proposed node on every sample, and the
node stays only if it runs on all of them, so no shape rule is repeated here. A branch of an If has
to run only on the samples that take it. Samples give the dynamic axes different sizes, 1 among
them; every fifth seed also has a sample with an empty axis.

Floats start as multiples of 1/4. Comparisons, roundings and casts to integers read only values
that are still exact, so a difference in the last bit never decides a result.
"""

from __future__ import annotations

import argparse
import itertools
import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
OPSETS = [helper.make_opsetid("", 19)]
FAMILIES = (
    ("float32",), ("float32", "int64"), ("float32", "bool"), ("int64",), ("int32", "bool"),
    ("float16",), ("float64", "int32"), ("uint8", "int8"), ("int64", "bool", "float32"),
)  # fmt: skip
MOST_ITEMS = 2000
LAST = 2**63 - 1


class RejectedError(Exception):
    """The proposed node does not run, or gives values that cannot be compared fairly."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor's name, and its items in each sample."""

    name: str
    arrays: dict[int, Array]
    exact: bool = True

    @property
    def first(self) -> Array:
        return next(iter(self.arrays.values()))

    @property
    def rank(self) -> int:
        return self.first.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.first.dtype

    def declared(self, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        shape = [None] * self.rank if shape is None else shape
        return helper.make_tensor_value_info(self.name, code_of(self.dtype), shape)


def code_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def session_of(graph: onnx.GraphProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    model = helper.make_model(graph, opset_imports=OPSETS, ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def names_read(node: onnx.NodeProto) -> set[str]:
    graphs = [a.g for a in node.attribute if a.HasField("g")]
    return set(node.input).union(*(names_read(inner) for g in graphs for inner in g.node))


def needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[Tensor]) -> list[onnx.NodeProto]:
    wanted, kept = {x.name for x in outputs}, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted |= names_read(node)
            kept.append(node)
    return kept[::-1]


@dataclass
class Scope:
    """A graph or a subgraph that is being grown."""

    dice: random.Random
    types: Sequence[str]
    samples: list[int]
    numbers: Iterator[int] = field(default_factory=itertools.count)
    constants: list[Tensor] = field(default_factory=list)
    visible: dict[str, Tensor] = field(default_factory=dict)
    pool: list[Tensor] = field(default_factory=list)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    depth: int = 0

    def inner(self, samples: list[int]) -> Scope:
        pool = [replace(x, arrays={i: x.arrays[i] for i in samples}) for x in self.pool]
        visible, depth = dict(self.visible), self.depth + 1
        return replace(self, samples=samples, visible=visible, pool=pool, nodes=[], depth=depth)

    def new(self, prefix: str, arrays: dict[int, Array], exact: bool = True) -> Tensor:
        tensor = Tensor(f"{prefix}{next(self.numbers)}", arrays, exact)
        self.visible[tensor.name] = tensor
        return tensor

    def constant(self, items: Any, dtype: Any = "int64") -> Tensor:
        array = np.asarray(items).astype(dtype)
        self.constants.append(self.new("c", dict.fromkeys(self.samples, array)))
        return self.constants[-1]

    def noise(self, shape: Sequence[int], dtype: Any, large: bool = False) -> Array:
        kind, source = np.dtype(dtype).kind, np.random.default_rng(self.dice.getrandbits(32))
        items = np.asarray(source.integers(0 if kind == "u" else -7, 8, tuple(shape)))
        if large and np.dtype(dtype).itemsize == 1:
            items = items * 17
        elif large and kind == "i":
            items = items + np.sign(items) * 2**24
        return np.asarray(items > 0 if kind == "b" else items / 4 if kind == "f" else items, dtype)

    def apply_all(
        self, op: str, *inputs: Tensor | None, count: int = 1, rounds: bool = False, **given: Any
    ) -> list[Tensor]:
        """Add a node, if onnxruntime runs it. `rounds` says that its floats are not exact."""
        names = [f"t{next(self.numbers)}" for _ in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, **given)
        known = {x.name: x for x in self.constants} | self.visible
        read = [known[name] for name in sorted(names_read(node)) if name in known]
        own = {x.name for x in inputs if x} | self.visible.keys()
        fed = [x for x in read if x.name in own]
        stored = [numpy_helper.from_array(x.first, x.name) for x in read if x.name not in own]
        ends = [x.declared() for x in fed], [helper.make_empty_tensor_value_info(n) for n in names]
        try:
            session = session_of(helper.make_graph([node], "one", *ends, stored))
            runs = [session.run(None, {x.name: x.arrays[i] for x in fed}) for i in self.samples]
        except Exception as error:  # onnxruntime's errors have no common base
            raise RejectedError from error
        exact, results = not rounds and all(x.exact for x in read), []
        for name, arrays in zip(names, zip(*runs, strict=True), strict=True):
            if len({x.ndim for x in arrays}) > 1 or not all(map(is_tame, arrays)):
                raise RejectedError
            is_exact = arrays[0].dtype.kind != "f" or (exact and all(map(is_round, arrays)))
            results.append(Tensor(name, dict(zip(self.samples, arrays, strict=True)), is_exact))
        self.visible.update({x.name: x for x in results})
        self.nodes.append(node)
        return results

    def apply(self, op: str, *inputs: Tensor | None, **given: Any) -> Tensor:
        return self.apply_all(op, *inputs, **given)[0]

    def pick(self, kinds: str = "fiub", rank: int = 0, exact: bool = False) -> Tensor:
        """A tensor of at least that rank; recent ones are likelier."""
        fit = [x for x in self.pool if x.dtype.kind in kinds and x.rank >= rank]
        fit = [x for x in fit if x.exact or not exact]
        if not fit:
            raise RejectedError
        return self.dice.choice(fit[-3:] if self.dice.random() < 0.6 else fit)

    def partner(self, x: Tensor, exact: bool = False) -> Tensor:
        """Another operand of the same type: a computed one, or a constant."""
        fit = [y for y in self.pool if y.dtype == x.dtype and (y.exact or not exact)]
        if fit and self.dice.random() < 0.65:
            return self.dice.choice(fit)
        shape = [self.dice.choice([1, 1, n or 1]) for n in x.first.shape]
        shape = self.dice.choice([[], shape, shape[1:], [2, *shape]])
        if self.dice.random() < 0.5:
            return self.constant(np.full(shape, self.dice.choice([0, 1, -1, 2, 4, 3])), x.dtype)
        return self.constant(self.noise(shape, x.dtype), x.dtype)

    def axis(self, x: Tensor) -> int:
        return self.dice.randrange(-x.rank, x.rank)

    def extent(self, x: Tensor, axis: int) -> Tensor:
        return self.apply("Gather", self.apply("Shape", x), self.constant([axis]))

    def size(self, choices: Sequence[int]) -> Tensor:
        """One integer in a vector: a constant, or something made of a shape or of data."""
        if (roll := self.dice.random()) < 0.6:
            return self.constant([self.dice.choice(choices)])
        if roll < 0.9:
            x = self.pick(rank=1)
            size, op = self.extent(x, self.axis(x)), self.dice.choice(["", "", "Sub", "Div", "Min"])
            return self.apply(op, size, self.constant([2])) if op else size
        flat = self.apply("Reshape", self.cast(self.pick("b"), "int64"), self.constant([-1]))
        return self.apply("Min", self.apply("ReduceSum", flat), self.constant([3]))

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return x if x.dtype == dtype else self.apply("Cast", x, to=code_of(dtype))

    def grow(self, count: int) -> None:
        goal = len(self.pool) + count
        for _ in range(12 * count):
            move = self.dice.choices(list(MOVES), list(MOVES.values()))[0]
            try:
                self.pool.append(move(self))
            except RejectedError:
                continue
            if len(self.pool) == goal:
                return

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> onnx.GraphProto:
        results = [self.apply("Identity", x) for x in outputs]
        ends = ([x.declared() for x in end] for end in (inputs, results))
        return helper.make_graph(needed(self.nodes, results), f"g{next(self.numbers)}", *ends)


def is_tame(x: Array) -> bool:
    limit = {"float16": 60, "float32": 1e3, "float64": 1e3, "int32": 2**30, "int64": 2**50}
    bounded = (np.abs(x.astype(np.float64)) <= limit.get(x.dtype.name, 255)).all()
    return x.size <= MOST_ITEMS and x.ndim <= 5 and bool(bounded)


def is_round(x: Array) -> bool:
    grain = 16 if x.dtype == np.float16 else 64
    return bool((x.astype(np.float64) * grain % 1 == 0).all())


def unary(s: Scope) -> Tensor:
    x = s.pick(exact=True)
    ops = {"b": "Not", "f": "Neg Abs Relu Floor Ceil Round Sign", "i": "Neg Abs Sign BitwiseNot"}
    return s.apply(s.dice.choice(ops.get(x.dtype.kind, "Abs Sign BitwiseNot").split()), x)


def smooth(s: Scope) -> Tensor:
    op = s.dice.choice(
        ["Tanh", "Sigmoid", "Exp", "Sqrt", "Log", "Reciprocal", "Softmax", "LogSoftmax", "Softplus"]
    )
    return s.apply(op, s.pick("f", exact=True), rounds=True)


def binary(s: Scope) -> Tensor:
    x = s.pick()
    ops = {"b": "And Or Xor", "f": "Add Sub Mul Min Max PRelu"}
    integral = "Add Sub Mul Add Sub Mul Min Max BitwiseAnd BitwiseOr BitwiseXor"
    op = s.dice.choice(ops.get(x.dtype.kind, integral).split())
    return s.apply(op, *s.dice.sample([x, s.partner(x, x.dtype == np.float16)], 2))


def divide(s: Scope) -> Tensor:
    x = s.pick("fiu", exact=True)
    x, y = s.dice.sample([x, s.partner(x, exact=True)], 2)
    if not all(y.arrays[i].all() for i in s.samples):
        y = s.apply("Max", y, s.constant(s.dice.choice([1, 2]), y.dtype))
    if s.dice.random() < 0.6:
        return s.apply("Div", x, y, rounds=True)
    return s.apply("Mod", x, y, fmod=1 if x.dtype.kind == "f" else s.dice.randrange(2))


def power(s: Scope) -> Tensor:
    x = s.pick("fi", exact=True)
    if max(np.abs(a).max(initial=0) for a in x.arrays.values()) > 100:
        raise RejectedError
    return s.apply("Pow", x, s.constant(s.dice.choice([0, 1, 2, 3]), x.dtype), rounds=True)


def compare(s: Scope) -> Tensor:
    x, op = (
        s.pick(exact=True),
        s.dice.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]),
    )
    return s.apply(op, *s.dice.sample([x, s.partner(x, exact=True)], 2))


def where(s: Scope) -> Tensor:
    x, test = s.pick(), s.pick("b") if s.dice.random() < 0.5 else compare(s)
    test = s.partner(test) if s.dice.random() < 0.2 else test
    return s.apply("Where", test, *s.dice.sample([x, s.partner(x)], 2))


def clip(s: Scope) -> Tensor:
    x = s.pick("fiu")
    ends = [s.dice.choice([None, s.constant(s.noise([], x.dtype), x.dtype)]) for _ in range(2)]
    return s.apply("Clip", x, *ends)


def cast(s: Scope) -> Tensor:
    x, to = s.pick(exact=True), np.dtype(s.dice.choice([*s.types, "bool", "int64", "float32"]))
    x = s.cast(x, "int32") if x.dtype.kind == "f" and to.name in ("uint8", "int8") else x
    return s.apply("Cast", x, to=code_of(to))


def reduce(s: Scope) -> Tensor:
    x, keep = s.pick("fiu", rank=1), s.dice.randrange(2)
    op = s.dice.choice(
        ["Sum", "Sum", "Mean", "Max", "Min", "Prod", "L1", "SumSquare", "L2", "LogSumExp"]
    )
    rounds = op in ("Mean", "L2", "LogSumExp", "Prod")
    large = max(np.abs(a.astype(float)).max(initial=0) for a in x.arrays.values()) > 20
    if x.dtype.kind != "f" and (
        op in ("L2", "LogSumExp") or (large and op in ("Prod", "SumSquare"))
    ):
        raise RejectedError  # onnxruntime computes these in floats
    if op not in ("Sum", "L1", "SumSquare") and not all(a.size for a in x.arrays.values()):
        raise RejectedError  # the result for no items is not agreed on
    axes = s.constant(s.dice.sample(range(x.rank), s.dice.randint(1, x.rank)))
    return s.apply(f"Reduce{op}", x, axes, keepdims=keep, rounds=rounds)


def search(s: Scope) -> Tensor:
    x = s.pick("fiu", rank=1, exact=True)
    if s.dice.random() < 0.4:
        given = {"axis": s.axis(x), "largest": s.dice.randrange(2)}
        return s.dice.choice(s.apply_all("TopK", x, s.size([1, 2]), count=2, **given))
    if not all(a.size for a in x.arrays.values()):
        raise RejectedError
    flags = {name: s.dice.randrange(2) for name in ("keepdims", "select_last_index")}
    return s.apply(s.dice.choice(["ArgMax", "ArgMin"]), x, axis=s.axis(x), **flags)


def cumulate(s: Scope) -> Tensor:
    x, flags = (
        s.pick("fi", rank=1),
        {name: s.dice.randrange(2) for name in ("exclusive", "reverse")},
    )
    return s.apply("CumSum", x, s.constant(s.axis(x)), **flags)


def product(s: Scope) -> Tensor:
    x = s.pick("fi", rank=1)
    y = s.partner(x)
    if s.dice.random() < 0.4:
        y = s.constant(s.noise([x.first.shape[-1], s.dice.choice([1, 2, 3])], x.dtype), x.dtype)
    elif y.rank > 1 and s.dice.random() < 0.7:
        y = s.apply("Transpose", y, perm=[*range(y.rank - 2), y.rank - 1, y.rank - 2])
    if not all(z.arrays[i].size for z in (x, y) for i in s.samples) and 1 in (x.rank, y.rank):
        raise RejectedError  # onnxruntime leaves such a result unset
    return s.apply("MatMul", x, y)


def layout(s: Scope) -> Tensor:
    x = s.pick(rank=1)
    match s.dice.randrange(6):
        case 0 | 1:
            return s.apply("Transpose", x, perm=s.dice.sample(range(x.rank), x.rank))
        case 2:
            return s.apply("Unsqueeze", x, s.constant([s.dice.randint(0, x.rank)]))
        case 3:
            return s.apply("Squeeze", x, s.constant([s.axis(x)]))
        case 4:
            return s.apply("Flatten", x, axis=s.dice.randint(0, x.rank))
    sizes = [s.constant([-1]), *(s.size([1, 2, 3]) for _ in range(s.dice.randrange(3)))]
    return s.apply("Reshape", x, s.apply("Concat", *s.dice.sample(sizes, len(sizes)), axis=0))


def stretch(s: Scope) -> Tensor:
    x = s.pick()
    if s.dice.random() < 0.35:
        return s.apply("Expand", x, s.apply("Shape", s.pick(rank=1)))
    op = s.dice.choice(["Expand", "Tile"]) if x.rank else "Expand"
    sizes = [s.size([1, 1, 1, 2, 3]) for _ in range(x.rank + (op == "Expand"))]
    return s.apply(op, x, s.apply("Concat", *sizes, axis=0))


def cut(s: Scope) -> Tensor:
    x, step = s.pick(rank=1), s.dice.choice([1, 1, 1, 1, 2, -1, -2])
    begin = s.size([0, 0, 1, -1, -2] if step > 0 else [-1, -2, 1])
    end = s.size([LAST, LAST, -1, 1, 2, 3] if step > 0 else [-LAST, 0])
    return s.apply("Slice", x, begin, end, s.constant([s.axis(x)]), s.constant([step]))


def pad(s: Scope) -> Tensor:
    x, mode = s.pick(rank=1), s.dice.choice(["constant"] * 3 + ["edge", "reflect", "wrap"])
    if mode != "constant" and not all(a.size for a in x.arrays.values()):
        raise RejectedError
    if mode == "constant":
        amounts = s.apply("Concat", s.size([0, 1, 2, -1]), s.size([0, 1, 2, -1]), axis=0)
    else:
        amounts = s.constant([s.dice.randrange(2), s.dice.randrange(2)])
    value = s.dice.choice([None, s.constant(s.noise([], x.dtype), x.dtype)])
    return s.apply("Pad", x, amounts, value, s.constant([s.axis(x)]), mode=mode)


def join(s: Scope) -> Tensor:
    x = s.pick(rank=1)
    parts = [x, *(s.partner(x) for _ in range(s.dice.randint(1, 2)))]
    axis = s.axis(x)
    try:  # onnxruntime does not compare the shape of an empty operand
        for i in s.samples:
            np.concatenate([part.arrays[i] for part in parts], axis)
    except ValueError as error:
        raise RejectedError from error
    return s.apply("Concat", *s.dice.sample(parts, len(parts)), axis=axis)


def split(s: Scope) -> Tensor:
    x = s.pick(rank=1)
    return s.dice.choice(s.apply_all("Split", x, count=2, num_outputs=2, axis=s.axis(x)))


def indices(s: Scope, x: Tensor, axis: int, like: Tensor) -> Tensor:
    """Positions on an axis, computed from data; half the time they count from its end."""
    extent = s.apply("Squeeze", s.extent(x, axis), s.constant([0]))
    if not all(extent.arrays[i] for i in s.samples):
        raise RejectedError
    found = s.apply("Mod", s.cast(like, "int64"), extent)
    return s.apply("Sub", found, extent) if s.dice.random() < 0.5 else found


def gather(s: Scope) -> Tensor:
    x = s.pick(rank=1)
    axis, like = s.axis(x), s.pick(exact=True)
    if (roll := s.dice.random()) < 0.4:
        where_ = s.dice.choice([0, -1, 1, 2, [0], [-1, 0], [0, 0, 0], [[1], [0]], [0, 1]])
        return s.apply("Gather", x, s.constant(where_), axis=axis)
    op = "Gather" if roll < 0.75 else "GatherElements"
    return s.apply(op, x, indices(s, x, axis, like), axis=axis)


def scatter(s: Scope) -> Tensor:
    x, how = s.pick("fiu", rank=1, exact=True), s.dice.choice(["add", "max", "min", "mul", "none"])
    axis = s.axis(x)
    if how == "none":  # one row, so that no position is written twice
        row = s.apply("Gather", s.partner(x), s.constant([0]), axis=0)
        return s.apply("ScatterND", x, s.constant([[s.dice.choice([0, -1, 1])]]), row)
    places = indices(s, x, axis, s.pick(rank=x.rank, exact=True))
    updates = s.apply("Expand", s.partner(x, exact=True), s.apply("Shape", places))
    return s.apply("ScatterElements", x, places, updates, axis=axis, reduction=how)


def create(s: Scope) -> Tensor:
    x, dtype = s.pick(rank=1), s.dice.choice(s.types)
    match s.dice.randrange(5):
        case 0:
            value = numpy_helper.from_array(s.noise([1], dtype))
            return s.apply("ConstantOfShape", s.apply("Shape", x), value=value)
        case 1:
            ends = (s.apply("Squeeze", s.size(c), s.constant([0])) for c in ([0, 0, 1], [3, 4]))
            return s.cast(s.apply("Range", *ends, s.constant(s.dice.choice([1, 1, 2]))), dtype)
        case 2:
            return s.cast(s.size([1, 2]), dtype)
        case 3:
            return s.apply("Trilu", x, s.constant(s.dice.randint(-1, 1)), upper=s.dice.randrange(2))
    return s.apply("NonZero", s.pick(rank=1, exact=True))


def truth(s: Scope) -> Tensor:
    """One logical, which depends on a size or on data."""
    if s.dice.random() < 0.5:
        x = s.pick(rank=1)
        test = s.apply("Greater", s.extent(x, s.axis(x)), s.constant(s.dice.randrange(3)))
        return s.apply("Squeeze", test, s.constant([0]))
    total = s.apply("ReduceSum", s.cast(s.pick(exact=True), "int64"), keepdims=0)
    return s.apply("Greater", total, s.constant(int(np.median(list(total.arrays.values())))))


def like(s: Scope, x: Tensor, same_shape: bool) -> Tensor:
    """The newest tensor that can stand where `x` does."""
    for y in reversed(s.pool):
        shaped = not same_shape or all(y.arrays[i].shape == x.arrays[i].shape for i in s.samples)
        if y.rank == x.rank and shaped and y.exact:
            return s.cast(y, x.dtype) if x.dtype.kind != "u" or y.dtype.kind != "f" else x
    raise RejectedError


def branch(s: Scope) -> Tensor:
    test = truth(s)
    taken = [[i for i in s.samples if test.arrays[i] == way] for way in (True, False)]
    if s.depth > 1 or not all(taken):
        raise RejectedError
    first, second = (s.inner(samples) for samples in taken)
    for inner in first, second:
        inner.grow(s.dice.randint(1, 3))
    x = first.pool[-1]
    graphs = first.graph([], [x]), second.graph([], [like(second, x, same_shape=False)])
    return s.apply("If", test, then_branch=graphs[0], else_branch=graphs[1], rounds=not x.exact)


def loop(s: Scope) -> Tensor:
    if s.depth > 1:
        raise RejectedError
    first, body = (
        s.pick("iub", exact=True) if s.dice.random() < 0.5 else s.pick(),
        s.inner(s.samples),
    )
    index, going = (body.new("s", dict.fromkeys(s.samples, np.array(x))) for x in (0, True))
    state = body.new("s", first.arrays, exact=first.dtype.kind != "f")
    body.pool += [index, state] if state.exact else [body.cast(index, state.dtype), state]
    body.grow(s.dice.randint(1, 3))
    after = like(body, state, same_shape=True)
    after = body.apply("Xor" if state.dtype == bool else "Add", after, state)
    goes_on = truth(body) if s.dice.random() < 0.35 else going
    graph = body.graph([index, going, state], [goes_on, after, body.pool[-1]])
    trips = s.apply("Squeeze", s.size([1, 2, 3]), s.constant([0]))
    results = s.apply_all(
        "Loop", trips, s.constant(True, bool), first, count=2, body=graph, rounds=True
    )
    ran = all(trips.arrays[i] > 0 for i in s.samples)  # else the pieces' shape is not agreed on
    return s.dice.choice(results) if ran else results[0]


MOVES: dict[Callable[[Scope], Tensor], float] = {
    unary: 2, smooth: 1, binary: 7, divide: 2, power: 0.5, compare: 2, where: 3, clip: 1, cast: 2,
    reduce: 3, search: 1, cumulate: 0.7, product: 2, layout: 4, stretch: 3, cut: 3, pad: 2,
    join: 2, split: 0.7, gather: 3, scatter: 2, create: 1.5, branch: 1.5, loop: 1,
}  # fmt: skip


def make(seed: int) -> tuple[onnx.ModelProto, list[dict[str, Array]]] | None:
    """A model and its samples. B is an axis that broadcasts against N in some samples."""
    dice = random.Random(seed)
    sizes = [{"N": 3, "M": 4, "B": 3}, {"N": 1, "M": 2, "B": 1}, {"N": 2, "M": 1, "B": 1}]
    sizes += [dice.choice([{"N": 0, "M": 3, "B": 1}, {"N": 2, "M": 0, "B": 2}])] * (seed % 5 == 0)
    s = Scope(dice, dice.choice(FAMILIES), list(range(len(sizes))))
    forms: list[list[Any]] = [
        ["N", "M"], ["N", 3], ["N", "M", 2], ["M"], ["N", 1], [2, 3], [1, "N", "M"], ["B", "M"],
        ["N", "N"], [3], [], [1, 3], [2, 1, 3],
    ]  # fmt: skip
    shapes, large = [dice.choice(forms[:4]), *dice.choices(forms, k=2)], dice.random() < 0.25
    for shape in shapes:
        dtype = dice.choice(s.types)
        arrays = [s.noise([own.get(n, n) for n in shape], dtype, large) for own in sizes]
        s.pool.append(s.new("x", dict(enumerate(arrays))))
    s.grow(dice.randint(3, 9))
    read = set().union(*map(names_read, needed(s.nodes, s.pool[-1:])))
    outputs = [x for x in s.pool[len(shapes) :] if x.name not in read or dice.random() < 0.1][-3:]
    nodes = needed(s.nodes, outputs)
    read = set().union(*map(names_read, nodes))
    inputs = [(x, shape) for x, shape in zip(s.pool, shapes, strict=False) if x.name in read]
    if not inputs:
        return None
    graph = helper.make_graph(
        nodes,
        f"seed{seed}",
        [x.declared(shape) for x, shape in inputs],
        [x.declared() for x in outputs],
        [numpy_helper.from_array(x.first, x.name) for x in s.constants if x.name in read],
    )
    samples = [{x.name: x.arrays[i] for x, _ in inputs} for i in s.samples]
    try:
        session = session_of(graph)
        for sample in samples:
            session.run(None, sample)
    except Exception:  # with the constants in sight, onnxruntime's inference can object
        return None
    return helper.make_model(graph, opset_imports=OPSETS, ir_version=9), samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--seeds", default="0:100", metavar="A:B", help="from A, up to B")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    for seed in range(*map(int, options.seeds.split(":"))):
        if (made := make(seed)) is None:
            continue
        model, samples = made
        folder = options.out / f"seed-{seed:05}"
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / "model.onnx")
        for number, sample in enumerate(samples):
            np.savez(folder / f"inputs{number}.npz", **sample)
        (folder / "case.json").write_text(json.dumps({"about": f"Random graph {seed}."}))


if __name__ == "__main__":
    main()
