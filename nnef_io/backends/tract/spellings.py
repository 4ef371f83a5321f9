"""How each operation is written for tract."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from nnef_io import ops
from nnef_io.backends.nnef.calls import Attribute, call
from nnef_io.backends.tract.forms import is_plain
from nnef_io.backends.tract.natives import native
from nnef_io.backends.tract.tracing import misleads, untraced
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Graph, Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Extents
from nnef_io.ir.types import F32, I64, type_name
from nnef_io.syntax import tree
from nnef_io.weights.tensors import Recipe

if TYPE_CHECKING:
    from nnef_io.backends.tract.body import TractBody

_Rule = Callable[..., None]
_RULES: dict[type[Op], _Rule] = {}
_CORE = ("erf", "round_even", "is_nan", "bitnot", "xor", "bitand", "bitor", "bitxor")
_FUNCTIONS = {name: f"tract_core_{name}" for name in _CORE}
_FUNCTIONS |= {"shl": "tract_shl", "shr": "tract_shr"}


def _spells(*kinds: type[Op]) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def spell(body: TractBody, node: Node, operands: Sequence[Value]) -> None:
    rule: _Rule = _composite if isinstance(node.op, Composite) else _RULES[type(node.op)]
    rule(body, node.op, node.outputs[0] if len(node.outputs) == 1 else node.outputs, *operands)


def _i64(value: Attribute) -> tree.Call:
    return call("tract_core_cast", value, to="i64")


def _forms(body: TractBody, extents: Sequence[Dim]) -> list[Dim]:
    return [body.forms.of(extent) for extent in extents]


def _define_all(
    body: TractBody, results: Sequence[Value], value: tree.Expr, operands: Sequence[Value]
) -> None:
    """Define the results of a fragment or a scan, inside which extents have forms of their own."""
    passed = {extent for x in operands for extent in x.shape}
    novel = [
        [axis for axis, n in enumerate(y.shape) if n not in passed and not is_plain(n)]
        for y in results
    ]
    if not any(novel):
        body.define(results, value)
        return
    raw = [Value(y.builder, y.type) for y in results]
    body.define(raw, value)
    for y, first, axes in zip(results, raw, novel, strict=True):
        got = {axis: body.held(first, axis) for axis in axes}
        body.define_settled(y, call("copy", body.operand(first)), got)


def _composite(body: TractBody, op: Composite, y: Value | Sequence[Value], *xs: Value) -> None:
    names = [body.factor(x) for x in xs]
    results = [y] if isinstance(y, Value) else y
    if (spelling := native(op, xs)) is None:
        fragment = body.fragment_for(op, tuple(x.type for x in xs))
        _define_all(body, results, call(fragment, *names), xs)
    elif isinstance(op, ops.Resize):
        pairs = enumerate(zip(xs[0].shape, op.sizes, strict=True))
        grown = [axis for axis, (old, new) in pairs if old != new and not isinstance(old, int)]
        got = {axis: body.held(results[0], axis) for axis in grown}
        body.define_settled(results[0], spelling(*names), got)
    else:
        body.define(results, spelling(*names))


@_spells(ops.Unary)
def _unary(body: TractBody, op: ops.Unary, y: Value, x: Value) -> None:
    body.define([y], call(_FUNCTIONS.get(op.name, op.name), body.operand(x)))


@_spells(ops.Binary, ops.Select)
def _broadcasting(body: TractBody, op: Op, y: Value, *xs: Value) -> None:
    name = _FUNCTIONS.get(op.name, op.name) if isinstance(op, ops.Binary) else "select"
    has_full_rank = not all(x.is_constant for x in xs)
    stretched = body.stretched
    needs_broadcast = not stretched.isdisjoint(xs) and all(
        x in stretched or x.shape != y.shape for x in xs
    )
    if isinstance(op, ops.Binary) and needs_broadcast:
        named = body.factor
    else:
        named = body.untraced if body.traced and misleads(op) else body.operand
    operands = [
        named(ops.reshape(x, []) if has_full_rank and x.scalar is not None else x) for x in xs
    ]
    got = {}
    for axis in () if y.type.is_fixed and all(x.type.is_fixed for x in xs) else range(y.rank):
        if len(extents := {x.shape[axis] for x in xs} - {1}) > 1:
            route = ("broadcast", frozenset(_forms(body, list(extents))))
            got[axis] = body.held(y, axis, route)
    body.define_settled(y, call(name, *operands), got)


@_spells(ops.Cast)
def _cast(body: TractBody, op: ops.Cast, y: Value, x: Value) -> None:
    operand = body.untraced(x) if misleads(op) else body.operand(x)
    body.define([y], call("tract_core_cast", operand, to=type_name(op.to)))


@_spells(ops.Reshape)
def _reshape(body: TractBody, op: ops.Reshape, y: Value, x: Value) -> None:
    if (axes := _unit_axes(x.shape, y.shape)) is not None:
        body.define([y], call("squeeze", body.operand(x), axes=axes))
        return
    if (axes := _unit_axes(y.shape, x.shape)) is not None:
        body.define([y], call("unsqueeze", body.operand(x), axes=axes))
        return
    forms, operand = body.forms, body.anchored(x, y.shape)
    size = dims.product(_forms(body, x.shape))
    novel = [extent for extent in y.shape if not forms.knows(extent)]
    if len(novel) == 1:
        others = dims.product(forms.of(extent) for extent in y.shape if extent != novel[0])
        if (rest := dims.exact_quotient(size, others)) is not None:
            forms.settle(novel[0], rest)
    shape = _forms(body, y.shape)
    for extent, form in zip(y.shape, shape, strict=True):
        forms.settle(extent, form)
    if dims.product(shape) != size:  # tract could not prove the sizes equal
        flat = body.assign(call("reshape", operand, shape=[forms.spell(size)]))
        end = forms.spell(dims.product(shape))
        operand = body.assign(call("slice", flat, axes=[0], begin=[0], end=[end]))
    body.define([y], call("reshape", operand, shape=[forms.spell(form) for form in shape]))


def _unit_axes(longer: Sequence[Dim], shorter: Sequence[Dim]) -> list[int] | None:
    """The axes of extent 1 without which one shape is the other."""
    axes, rest = [], list(shorter)
    for axis, extent in enumerate(longer):
        if rest and rest[0] == extent:
            del rest[0]
        elif extent == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


@_spells(ops.Transpose)
def _transpose(body: TractBody, op: ops.Transpose, y: Value, x: Value) -> None:
    body.define([y], call("transpose", body.operand(x), axes=list(op.axes)))


@_spells(ops.Broadcast)
def _broadcast(body: TractBody, op: ops.Broadcast, y: Value, x: Value) -> None:
    operand = body.anchored(x if x.scalar is None else ops.reshape(x, []), y.shape)
    for extent in y.shape:
        body.forms.settle(extent, body.forms.of(extent))
    body.define([y], call("tract_core_broadcast", operand, shape=body.sizes(y.shape)))


@_spells(ops.Tile)
def _tile(body: TractBody, op: ops.Tile, y: Value, x: Value) -> None:
    tiled = call("tile", body.anchored(x, op.repeats), repeats=body.sizes(op.repeats))
    grown = [a for a, n in enumerate(op.repeats) if n != 1 and not isinstance(y.shape[a], int)]
    body.define_settled(y, tiled, {axis: body.held(y, axis) for axis in grown})


@_spells(ops.Concat)
def _concat(body: TractBody, op: ops.Concat, y: Value, *xs: Value) -> None:
    forms, operands = body.forms, [body.operand(x) for x in xs]
    parts = _forms(body, [x.shape[op.axis] for x in xs])
    if forms.is_risky(dims.total(parts)):
        for i, part in enumerate(parts):
            parts[i] = forms.shielded(part)
            if parts[i] != part:
                bounds: dict[str, Attribute] = {"begin": [0], "end": [forms.spell(parts[i])]}
                operands[i] = body.assign(call("slice", operands[i], axes=[op.axis], **bounds))
    body.define_settled(y, call("concat", operands, axis=op.axis), {op.axis: dims.total(parts)})


@_spells(ops.Slice)
def _slice(body: TractBody, op: ops.Slice, y: Value, x: Value) -> None:
    forms, value = body.forms, body.anchored(x, [op.begin, op.end])
    begin, end = forms.of(op.begin), forms.of(op.end)
    length = op.end - op.begin
    if forms.knows(length) or forms.is_risky(end - begin):
        begin = forms.shielded(begin)
        end = begin + (forms.shielded(forms.of(length)) if begin != 0 else forms.of(length))
    bounds = {"begin": [forms.spell(begin)], "end": [forms.spell(end)]}
    body.define_settled(y, call("slice", value, axes=[op.axis], **bounds), {op.axis: end - begin})


@_spells(ops.Coerce)
def _coerce(body: TractBody, op: ops.Coerce, y: Value, x: Value) -> None:
    start, end = body.assign(_i64(0)), body.assign(_i64(body.size(x.shape[op.axis])))
    body.forms.settle(op.extent, body.forms.of(op.extent))
    extent = body.size(op.extent)
    checked = call("tract_core_dyn_slice", body.operand(x), start, end, len=extent, axis=op.axis)
    body.define([y], checked)


@_spells(ops.Require)
def _require(body: TractBody, op: ops.Require, y: Value, x: Value, condition: Value) -> None:
    """tract refuses an empty slice when it runs."""
    start, end = body.assign(_i64(0)), body.assign(_i64(body.operand(condition)))
    one = body.assign(call("tract_core_dyn_slice", [True], start, end, len=1, axis=0), "required")
    flag = body.assign(call("squeeze", one, axes=[0]))
    body.define([y], call("select", flag, body.operand(x), body.operand(x)))


@_spells(Extents)
def _extents(body: TractBody, op: Extents, y: Value) -> None:
    items: Attribute = [body.size(extent) for extent in op.dims] if y.rank else body.size(*op.dims)
    if len(op.dims) > 1 and y.rank > 1:  # tract cannot join a row of numbers and one of symbols
        sizes = call("reshape", body.assign(_i64(items)), shape=list(op.shape))
    else:
        for _ in range(y.rank - 1):
            items = [items]
        sizes = _i64(items)
    if type_name(op.dtype) != "i64":
        hidden = body.assign(untraced(I64, body.assign(sizes)))
        sizes = call("tract_core_cast", hidden, to=type_name(op.dtype))
    body.define([y], sizes)


@_spells(ops.Iota)
def _iota(body: TractBody, op: ops.Iota, y: Value) -> None:
    form = body.forms.of(op.length)
    numbers = call("tract_core_range", 0, body.forms.spell(form), 1)
    body.define_settled(y, numbers, {0: form})


@_spells(ops.Measure)
def _measure(body: TractBody, op: ops.Measure, y: Value, length: Value) -> None:
    start, step = body.assign(_i64(0)), body.assign(_i64(1))
    numbers = call("tract_core_range", start, body.operand(length), step)
    body.define_settled(y, numbers, {0: body.held(y, 0)})
    body.lengths[op.measures], body.ranges[op.measures] = length, y


@_spells(ops.Gather, ops.GatherElements, ops.GatherND, ops.ScatterElements, ops.ScatterND)
def _indexing(body: TractBody, op: Op, y: Value, *xs: Value) -> None:
    name = {
        ops.Gather: "gather", ops.GatherElements: "gather_elements", ops.GatherND: "gather_nd",
        ops.ScatterElements: "scatter_elements", ops.ScatterND: "scatter_nd",
    }[type(op)]  # fmt: skip
    attributes = {"batch_dims" if key == "batch" else key: v for key, v in vars(op).items()}
    body.define([y], call(f"tract_core_{name}", *map(body.operand, xs), **attributes))


@_spells(ops.Pad)
def _pad(body: TractBody, op: ops.Pad, y: Value, x: Value) -> None:
    fill = {"value": float(op.value)} if op.mode == "constant" else {}
    padded = call("pad", body.operand(x), padding=list(op.amounts), border=op.mode, **fill)
    got = {a: body.forms.of(x.shape[a]) + sum(p) for a, p in enumerate(op.amounts) if any(p)}
    body.define_settled(y, padded, got)


@_spells(ops.Reduce)
def _reduce(body: TractBody, op: ops.Reduce, y: Value, x: Value) -> None:
    name = "tract_core_product" if op.name == "product" else op.name
    body.define([y], call(f"{name}_reduce", body.operand(x), axes=list(op.axes)))


@_spells(ops.ArgReduce)
def _arg_reduce(body: TractBody, op: ops.ArgReduce, y: Value, x: Value) -> None:
    name = f"tract_core_arg{op.name}_reduce_last" if op.last else f"arg{op.name}_reduce"
    body.define([y], call(name, body.operand(x), axes=[op.axis]))


@_spells(ops.CumSum)
def _cumsum(body: TractBody, op: ops.CumSum, y: Value, x: Value) -> None:
    body.define([y], call("tract_core_cumsum", body.operand(x), **vars(op)))


@_spells(ops.TopK)
def _top_k(body: TractBody, op: ops.TopK, results: Sequence[Value], x: Value) -> None:
    """A symbolic `k` gives a new symbol, which a slice renames."""
    fixed = isinstance(op.k, int)
    with x.builder.region() as nodes:
        k = x.builder.extents(op.k)
    body.write_nodes(nodes)
    ranked = call(
        "tract_core_topk", body.anchored(x, [op.k]), body.operand(k), axis=op.axis,
        largest=op.largest,
    )  # fmt: skip
    raw = results if fixed else [Value(x.builder, y.type) for y in results]
    body.define(raw, ranked)
    body.forms.settle(op.k, body.forms.of(op.k))
    for y, first in () if fixed else zip(results, raw, strict=True):
        bounds: dict[str, Attribute] = {"begin": [0], "end": [body.size(op.k)]}
        body.define([y], call("slice", body.operand(first), axes=[op.axis], **bounds))


@_spells(ops.MatMul)
def _matmul(body: TractBody, op: ops.MatMul, y: Value, a: Value, b: Value) -> None:
    flags = {"transposeA": op.transpose_a, "transposeB": op.transpose_b}
    chosen = {name: True for name, flag in flags.items() if flag}
    body.define([y], call("matmul", body.factor(a), body.factor(b), **chosen))


def _window_attributes(op: Any, leading: int = 0) -> dict[str, Attribute]:
    """Symbolic padding is always the automatic kind by now, which an empty list asks for."""
    window = op.window
    return {
        "padding": [] if op.symbols() else [(0, 0)] * leading + list(window.padding),
        "stride": [1] * leading + list(window.stride),
        "dilation": [1] * leading + list(window.dilation),
    }


def _slid(body: TractBody, op: Any, y: Value, x: Value) -> dict[int, Dim]:
    """The forms that tract finds for the spatial axes after a sliding window."""
    got = {}
    window: ops.Window = op.window
    for axis, (pair, span, stride) in enumerate(
        zip(window.padding, window.spans, window.stride, strict=True), 2
    ):
        form = body.forms.of(x.shape[axis])
        if not isinstance(x.shape[axis], int):
            room = form - 1 if op.symbols() else form + pair[0] + pair[1] - span
            route = ("slide", room, stride, bool(op.symbols()))
            got[axis] = room + 1 if stride == 1 else body.held(y, axis, route)
    return got


@_spells(ops.Conv)
def _conv(body: TractBody, op: ops.Conv, y: Value, x: Value, *parameters: Value) -> None:
    body.module.slow_symbols |= {s.name for s in dims.symbols_of(x.shape) if not s.measured}
    operands = [body.factor(operand) for operand in (x, *parameters, *_no_bias(x, parameters))]
    convolved = call("conv", *operands, **_window_attributes(op), groups=op.groups)
    body.define_settled(y, convolved, _slid(body, op, y, x))


def _no_bias(x: Value, parameters: Sequence[Value]) -> list[Value]:
    """The default bias is an f32."""
    return [x.builder.constant(0, x.dtype)] if len(parameters) == 1 and x.dtype != F32 else []


@_spells(ops.Deconv)
def _deconv(body: TractBody, op: ops.Deconv, y: Value, x: Value, *parameters: Value) -> None:
    """tract wants the filter as `[out, in / groups, size...]`."""
    b, weights = x.builder, parameters[0]
    inputs, share, *size = weights.type.fixed_shape
    grouped = (op.groups, inputs // op.groups, share, *size)
    shape = (op.groups * share, inputs // op.groups, *size)
    if weights.data is not None:
        recipe = Recipe(lambda w: w.reshape(grouped).swapaxes(1, 2), [weights.data], x.dtype, shape)
        swapped = b.constant(recipe, name=weights.name)
    else:
        with b.region() as nodes:
            swapped = ops.reshape(ops.move_axis(ops.reshape(weights, grouped), 1, 2), shape)
        body.write_nodes(nodes)
    operands = map(body.factor, (x, swapped, *parameters[1:], *_no_bias(x, parameters)))
    spread = call("deconv", *operands, **_window_attributes(op), groups=op.groups)
    forms = ops.window.spread(op.window, _forms(body, x.shape[2:]))
    body.define_settled(y, spread, dict(enumerate(forms, 2)))


@_spells(ops.Pool)
def _pool(body: TractBody, op: ops.Pool, y: Value, x: Value) -> None:
    pooled = call(
        "max_pool" if op.name == "max" else "avg_pool",
        body.operand(x),
        size=[1, 1, *op.window.size],
        border="constant" if op.name == "padded_mean" else "ignore",
        **_window_attributes(op, leading=2),
    )
    body.define_settled(y, pooled, _slid(body, op, y, x))


@_spells(ops.Random)
def _random(body: TractBody, op: ops.Random, y: Value) -> None:
    body.module.use_registry("tract_onnx")
    body.module.note(
        "Random numbers need the tract_onnx registry: load it with nnef().with_onnx()."
    )
    for extent in y.shape:
        body.forms.settle(extent, body.forms.of(extent))
    drawn = call(
        "tract_onnx_random",
        datum_type=type_name(op.dtype),
        shape=body.sizes(op.shape),
        dist=op.distribution,
        parameters=[float(parameter) for parameter in op.parameters],
        **({} if op.seed is None else {"seed": op.seed}),
    )
    body.define([y], drawn)


@_spells(ops.Scan)
def _scan(body: TractBody, op: ops.Scan, y: Value | Sequence[Value], *xs: Value) -> None:
    results = [y] if isinstance(y, Value) else y
    step, operands = _runnable_step(body, op, list(xs))
    inner = body.nested()
    inner.is_step = True
    fragment = inner.add_fragment("step", step)
    names = [parameter.name for parameter in fragment.parameters]
    gives = [result.name for result in fragment.results]
    tensors = [body.factor(x) for x in operands]
    chunk, fixed = -1 if op.reverse else 1, op.states + op.scanned
    outputs = [
        (name, "last" if i < op.states else "full", 0, chunk) for i, name in enumerate(gives)
    ]
    scan = call(
        "tract_core_scan",
        body=fragment.name,
        scan=[(names[i], tensors[i], 0, chunk) for i in range(op.states, fixed)],
        full=list(zip(names[fixed:], tensors[fixed:], strict=True)),
        state=[(names[i], tensors[i], gives[i]) for i in range(op.states)],
        output=outputs,
        reset_every_turn=True,
    )
    _define_all(body, results, scan, operands)


def _runnable_step(body: TractBody, op: ops.Scan, xs: list[Value]) -> tuple[Graph, list[Value]]:
    """The body and its operands, with the ranges that give it the measured sizes that it names."""
    ranges = [body.ranges[size] for size in sorted(op.symbols(), key=str) if size in body.ranges]
    extra = [Value(x.builder, x.type, "sized") for x in ranges]
    return Graph([*op.body.inputs, *extra], op.body.nodes, op.body.outputs), [*xs, *ranges]
