"""Writes each legal operation as a statement of tract's NNEF."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from nnef_io import ops
from nnef_io.backends.nnef import calls
from nnef_io.backends.nnef.calls import Attribute, call, expression
from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.nnef.printer import Printer, nnef_type_name
from nnef_io.backends.shared import fields, unit_axes
from nnef_io.backends.tract.operations import (
    Barrier,
    Einsum,
    FailWhere,
    Native,
    SingleStep,
    SwappedDeconv,
)
from nnef_io.backends.tract.releases import (
    Release,
    check_form,
    may_write,
)
from nnef_io.backends.tract.sizes import SizeExpressions, shielded_quotients
from nnef_io.ir.dims import Dim, Expr
from nnef_io.ir.graph import Node, Value
from nnef_io.ir.op import Op
from nnef_io.ir.symbolic_values import Dimensions
from nnef_io.ir.types import BOOL, F32, I64, type_name
from nnef_io.syntax import tree

_INLINE_INTEGERS = 8
_CORE = ("erf", "round_even", "is_nan", "bitnot", "xor", "bitand", "bitor", "bitxor")
_FUNCTIONS = {name: f"tract_core_{name}" for name in _CORE}
_FUNCTIONS |= {"shl": "tract_shl", "shr": "tract_shr"}

_BARRIERS = {"broadcast": "max", "expressions": "tract_core_bitor", "square": "tract_core_bitand"}

_Form = Callable[..., tree.Expr]
FORMS: dict[type[Op], _Form] = {}
"""`form(printer, op, *operands)` gives the right side of the statement for a node."""


class TractPrinter(Printer):
    """Prints one block of statements for tract: the graph's body, or a fragment's."""

    def __init__(
        self,
        document: DocumentState,
        caller: TractPrinter | None = None,
        release: Release | None = None,
    ) -> None:
        super().__init__(document, caller)
        self.release: Release | None = caller.release if caller else release
        shielded = caller.sizes.shielded if caller else shielded_quotients(document.graph)
        self.sizes: SizeExpressions = SizeExpressions(self, shielded)
        self._undefined: dict[str, str] = {}
        self._literals: dict[Hashable, tree.Identifier] = {}  # tract loads each statement slowly

    def external(self, value: Value) -> tree.Expr:
        shape = self.shape(value.shape)
        if value.dtype in (F32, I64, BOOL):
            return call(f"external<{nnef_type_name(value.dtype)}>", shape=shape)
        return call("tract_core_external", datum_type=type_name(value.dtype), shape=shape)

    def constant(self, value: Value) -> tree.Expr:
        """Write a constant as a literal if it is small and parses exactly, else as a variable."""
        assert value.data is not None
        integers = value.dtype.kind in "iu"
        if not 0 < value.data.size <= (_INLINE_INTEGERS if integers else 1):
            return self.variable(value)
        elements = value.data.read()
        if value.dtype == BOOL:
            return expression(elements.tolist())
        if integers:  # tract passes an array of integers through 32 bits
            fits = all(abs(element) < 2**31 for element in elements.reshape(-1).tolist())
            literal = expression(elements.tolist())
        else:
            number = calls.shortest(elements.item())
            fits = not math.isnan(number) and float(F32.type(number)) == elements.item()
            literal = expression(_nested(number, value.rank))
        if not fits:
            return self.variable(value)
        if value.dtype == F32:
            return literal
        key = type_name(value.dtype), value.shape, elements.tobytes()
        if key not in self._literals:
            cast = call("tract_core_cast", literal, to=type_name(value.dtype))
            self._literals[key] = self.assign(cast, value.name)
        return self._literals[key]

    def copy(self, value: Value) -> tree.Expr:
        """Return an expression equal to `value`. Outside a fragment it is a call, to be named."""
        if self.caller:
            return self.operand(value)
        if may_write("copy", self.release):
            return self.call("copy", value)
        return self.call("tract_core_cast", value, to=type_name(value.dtype))

    def receive(self, value: Value, name: tree.Identifier) -> None:
        super().receive(value, name)
        self.sizes.learn(name, value.shape)

    def print_node(self, node: Node) -> None:
        form = FORMS[type(node.op)](self, node.op, *node.inputs)
        if self.release:
            check_form(form, all(y.type.is_fixed for y in node.outputs), self.release)
        self.define(node.outputs, form)
        if isinstance(node.op, ops.Measure):
            self.sizes.learn(self.operand(node.outputs[0]), node.outputs[0].shape)

    def undefined_symbol(self, wanted: str) -> tree.Identifier:
        """Return a symbol that has no value, under a name that no tensor of this block hides."""
        if wanted not in self._undefined:
            self._undefined[wanted] = self.names.claim(wanted)
            self.document.undefined_symbols.add(self._undefined[wanted])
        return tree.Identifier(self._undefined[wanted])

    def shape(self, shape: Iterable[Dim]) -> list[Attribute]:
        return [self.sizes.write(dim) for dim in shape]

    def call(self, name: str, /, *operands: Value, **attributes: Any) -> tree.Call:
        """Build a call of `name`. Tuple attributes become arrays, and may hold symbolic sizes."""
        written = {key: self._attribute(value) for key, value in attributes.items()}
        return call(name, *map(self.operand, operands), **written)

    def _attribute(self, value: Any) -> Attribute:
        if isinstance(value, tuple):
            return [self._attribute(element) for element in value]
        return self.sizes.write(value) if isinstance(value, Expr) else value


def _nested(element: Attribute, rank: int) -> Attribute:
    """Wrap a value in `rank` levels of one-element arrays."""
    return [_nested(element, rank - 1)] if rank > 0 else element


def _i64(value: Attribute) -> tree.Call:
    return call("tract_core_cast", value, to="i64")


def _scalars(p: TractPrinter, *xs: Value) -> list[tree.Expr]:
    """Return the operands' expressions, with one-element constants shortened to scalars.

    If all are constant they keep their shapes, since one operand must give the result its rank.
    """
    if all(x.is_constant for x in xs):
        return [p.operand(x) for x in xs]
    return [p.operand(x if x.scalar is None else ops.reshape(x, [])) for x in xs]


def _prints(*kinds: type[Op]) -> Callable[[_Form], _Form]:
    """Register a function in `FORMS` as the one that writes these kinds of operation."""

    def register(form: _Form) -> _Form:
        FORMS.update(dict.fromkeys(kinds, form))
        return form

    return register


def _direct_call(name: str, p: TractPrinter, op: Op, *xs: Value, **names: str) -> tree.Expr:
    """Write a call of `name`, where `names` maps each of its attributes to a field of `op`."""
    return p.call(name, *xs, **fields(op, **names))


FORMS |= {
    ops.Transpose: partial(_direct_call, "transpose", axes="axes"),
    ops.Tile: partial(_direct_call, "tile", repeats="repeats"),
    ops.Gather: partial(_direct_call, "tract_core_gather", axis="axis"),
    ops.GatherElements: partial(_direct_call, "tract_core_gather_elements", axis="axis"),
    ops.GatherND: partial(_direct_call, "tract_core_gather_nd", batch_dims="batch"),
    ops.ScatterElements: partial(
        _direct_call, "tract_core_scatter_elements", axis="axis", reduction="reduction"
    ),
    ops.ScatterND: partial(_direct_call, "tract_core_scatter_nd", reduction="reduction"),
    ops.CumSum: partial(
        _direct_call, "tract_core_cumsum", axis="axis", exclusive="exclusive", reverse="reverse"
    ),
}


@_prints(Native)
def _native(p: TractPrinter, op: Native, *xs: Value) -> tree.Expr:
    return p.call(op.name, *xs, **dict(op.attributes))


@_prints(Barrier)
def _barrier(p: TractPrinter, op: Barrier, x: Value) -> tree.Expr:
    if x.dtype == BOOL:
        return call("tract_core_xor", p.operand(x), False)
    return p.call(_BARRIERS[op.kind], x, x)


@_prints(FailWhere)
def _fail_where(p: TractPrinter, op: FailWhere, is_bad: Value) -> tree.Expr:
    zero = call("tract_core_cast", 0, to="tdim")
    return _i64(call("select", p.operand(is_bad), p.undefined_symbol(op.reason), zero))


@_prints(ops.Unary, ops.Binary)
def _function(p: TractPrinter, op: ops.Unary | ops.Binary, *xs: Value) -> tree.Expr:
    return call(_FUNCTIONS.get(op.name, op.name), *_scalars(p, *xs))


@_prints(ops.Select)
def _select(p: TractPrinter, op: Op, *xs: Value) -> tree.Expr:
    return call("select", *_scalars(p, *xs))


@_prints(ops.Cast)
def _cast(p: TractPrinter, op: ops.Cast, x: Value) -> tree.Expr:
    return p.call("tract_core_cast", x, to=type_name(op.to))


@_prints(ops.Reshape)
def _reshape(p: TractPrinter, op: ops.Reshape, x: Value) -> tree.Expr:
    if (axes := unit_axes(x.shape, op.shape)) is not None:
        return p.call("squeeze", x, axes=axes)
    if (axes := unit_axes(op.shape, x.shape)) is not None:
        return p.call("unsqueeze", x, axes=axes)
    return p.call("reshape", x, shape=op.shape)


@_prints(ops.Broadcast)
def _broadcast(p: TractPrinter, op: ops.Broadcast, x: Value) -> tree.Expr:
    return p.call("tract_core_broadcast", x, shape=op.shape)


@_prints(ops.Concat)
def _concat(p: TractPrinter, op: ops.Concat, *xs: Value) -> tree.Expr:
    return call("concat", [p.operand(x) for x in xs], axis=op.axis)


@_prints(ops.Slice)
def _slice(p: TractPrinter, op: ops.Slice, x: Value) -> tree.Expr:
    stride = {"stride": (op.stride,)} if op.stride > 1 else {}
    return p.call("slice", x, axes=(op.axis,), begin=(op.begin,), end=(op.end,), **stride)


@_prints(ops.Reverse)
def _reverse(p: TractPrinter, op: ops.Reverse, x: Value) -> tree.Expr:
    return p.call("tract_core_downsample", x, axis=op.axis, stride=-1)


@_prints(Dimensions)
def _dimensions(p: TractPrinter, op: Dimensions) -> tree.Expr:
    elements, rank = p.shape(op.dims), len(op.shape)
    return _i64(_nested(elements, rank - 1) if rank else elements[0])


@_prints(ops.Iota)
def _iota(p: TractPrinter, op: ops.Iota) -> tree.Expr:
    return call("tract_core_range", 0, p.sizes.write(op.length), 1)


@_prints(ops.Measure)
def _measure(p: TractPrinter, op: ops.Measure, length: Value) -> tree.Expr:
    return call("tract_core_range", p.assign(_i64(0)), p.operand(length), p.assign(_i64(1)))


@_prints(ops.Pad)
def _pad(p: TractPrinter, op: ops.Pad, x: Value) -> tree.Expr:
    return calls.pad_call(op, p.operand(x))


@_prints(ops.Reduce)
def _reduce(p: TractPrinter, op: ops.Reduce, x: Value) -> tree.Expr:
    name = "tract_core_product" if op.name == "product" else op.name
    return p.call(f"{name}_reduce", x, axes=op.axes)


@_prints(ops.ArgReduce)
def _arg_reduce(p: TractPrinter, op: ops.ArgReduce, x: Value) -> tree.Expr:
    name = f"tract_core_arg{op.name}_reduce_last" if op.last else f"arg{op.name}_reduce"
    return p.call(name, x, axes=[op.axis])


@_prints(ops.MatMul)
def _matmul(p: TractPrinter, op: ops.MatMul, a: Value, b: Value) -> tree.Expr:
    return calls.matmul_call(op, p.operand(a), p.operand(b))


@_prints(Einsum)
def _einsum(p: TractPrinter, op: Einsum, *xs: Value) -> tree.Expr:
    factors, sums = [p.operand(x) for x in xs], type_name(op.result.dtype)
    return call("tract_core_einsum", factors, expr=op.expression, acc=sums, output="")


@_prints(ops.Conv, SwappedDeconv, ops.Pool)
def _window(p: TractPrinter, op: ops.Conv | ops.Deconv | ops.Pool, *xs: Value) -> tree.Expr:
    return calls.window_call(op, *map(p.operand, xs))


@_prints(ops.Scan, SingleStep)
def _scan(p: TractPrinter, op: ops.Scan, *xs: Value) -> tree.Expr:
    fragment, _ = p.fragment("step", op.body)
    names = [parameter.name for parameter in fragment.parameters]
    gives = [result.name for result in fragment.results]
    tensors = [p.operand(x) for x in xs]
    chunk, fixed = -1 if op.reverse else 1, op.states + op.scanned
    outputs = [(y, "last" if i < op.states else "full", 0, chunk) for i, y in enumerate(gives)]
    if isinstance(op, SingleStep):
        outputs = [(y, "last", 0, 1) for y in gives[op.states :]]
    return call(
        "tract_core_scan",
        body=fragment.name,
        scan=[(names[i], tensors[i], 0, chunk) for i in range(op.states, fixed)],
        full=list(zip(names[fixed:], tensors[fixed:], strict=True)),
        state=[(names[i], tensors[i], gives[i]) for i in range(op.states)],
        output=outputs,
        reset_every_turn=not op.keeps_state,
    )
