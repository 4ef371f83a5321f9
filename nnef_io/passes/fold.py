"""Folds nodes whose operands are all constant. Large results are computed only when written."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from nnef_io import interpreter, ops
from nnef_io.errors import RunError
from nnef_io.ir.composite import Composite
from nnef_io.ir.graph import Node, Value, readers
from nnef_io.ir.op import Op, Trait
from nnef_io.ir.rules import Declined, Outcome, Site, rewrite
from nnef_io.ir.symbolic_values import is_small
from nnef_io.weights.tensors import Array, Elementwise, InMemory, Recipe, Weight

_MAX_STEPS = 32  # the longest chain of lazy computations, since reading one recurses
_MAX_BYTES = 40 << 20  # for the operands and result of a fold that cannot run in chunks
_MAX_PIECES = 64  # the most slices of one weight to fold, since each reads all of it


@rewrite("fold", Op)
def fold(site: Site[Op], *operands: Value) -> Outcome:
    for x in operands:
        if x.data is None:
            return None
    node = site.node
    if node.symbols():
        return None
    if not node.op.foldable:
        stays_narrow = isinstance(node.op, ops.Dequantize)
        return Declined("quantized weights stay quantized") if stays_narrow else None
    if isinstance(node.op, ops.Reshape):
        return ops.reshape(operands[0], node.op.shape)
    small = all(is_small(y.type) for y in node.outputs)
    if not small and _bytes(node.outputs) > _freed(site) and not _is_split(site):
        return Declined("the result would make the file larger")
    sources = [x.data for x in operands if x.data is not None]
    weights = [_recipe(node, sources, index) for index in range(len(node.outputs))]
    if refusal := too_costly(weights[0], sources):
        return refusal
    try:
        if small:
            weights = [InMemory(weight.read().copy()) for weight in weights]
        elif _may_fail(node):
            for _ in weights[0].chunks():
                pass
    except (RunError, IndexError, ValueError) as error:
        return Declined(f"it cannot be computed: {error}")
    return tuple(
        y.builder.constant(weight, name=y.name or (operands[0].name if operands else ""))
        for y, weight in zip(node.outputs, weights, strict=True)
    )


def too_costly(recipe: Weight, sources: Sequence[Weight]) -> Declined | None:
    """Return why a lazy weight is too costly to compute from `sources`, or None if it is not."""
    if recipe.steps > _MAX_STEPS:
        return Declined("the weight has been through too many computations already")
    if not recipe.streams and sum(x.nbytes for x in (recipe, *sources)) > _MAX_BYTES:
        return Declined("it would hold large weights in memory")
    return None


def _bytes(values: Sequence[Value]) -> int:
    return sum(math.prod(x.type.fixed_shape) * x.dtype.itemsize for x in values)


def _freed(site: Site[Op]) -> int:
    """Return the bytes that folding a node saves: those of the weights that only it reads."""
    storages = [x.data.storage for x in site.node.inputs if x.data is not None]
    reads, operands = Counter(storages), dict(zip(storages, site.node.inputs, strict=True))
    return sum(weight.nbytes for weight, x in operands.items() if site.uses(x) == reads[weight])


def _is_split(site: Site[Op]) -> bool:
    """Tell whether the node is one of several slices that cut up a weight without enlarging it."""
    if not isinstance(site.op, ops.Slice):
        return False
    (whole,) = site.node.inputs
    slices = site.analysis(readers)[site.original.inputs[0]]
    return (
        site.uses(whole) <= len(slices) <= _MAX_PIECES
        and all(isinstance(node.op, ops.Slice) and not node.symbols() for node in slices)
        and _bytes([node.outputs[0] for node in slices]) <= _bytes([whole])
    )


def _may_fail(node: Node) -> bool:
    divides_integers = node.op == ops.Binary("div") and node.outputs[0].dtype.kind != "f"
    return divides_integers or Trait.INDEXES in node.op.traits or isinstance(node.op, Composite)


def _recipe(node: Node, sources: Sequence[Weight], index: int) -> Weight:
    op, result = node.op, node.outputs[index].type
    kernel = _interpreted(op, node) if isinstance(op, Composite) else op.evaluate

    def compute(*arrays: Array) -> Array:
        results = kernel(*arrays)
        return results[index] if isinstance(results, tuple) else results

    streams = Trait.ELEMENTWISE in op.traits and not isinstance(op, Composite)
    return (Elementwise if streams else Recipe)(compute, sources, result.dtype, result.fixed_shape)


def _interpreted(op: Composite, node: Node) -> Callable[..., tuple[Array, ...]]:
    body = op.body(*(x.type for x in node.inputs))
    takes, gives = ([str(i) for i in range(len(values))] for values in (body.inputs, body.outputs))
    graph = replace(body, input_names=takes, output_names=gives)
    return lambda *xs: tuple(interpreter.run(graph, dict(zip(takes, xs, strict=True))).values())
