"""Follows the dynamic axes that a Squeeze without `axes` keeps.

ONNX drops such an axis whenever its size is 1, but a rank cannot depend on a size in NNEF. Keeping
the axis changes no element as long as the tensor is only read by operators that do not count its
axes from the front. If any other operator reads it, or it is an output of the model, the file
checks that the size is not 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnef_io import ops
from nnef_io.frontends.onnx.context import OnnxBuilder
from nnef_io.frontends.onnx.protobuf.messages import NodeMessage
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Value

_ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod
    Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub
    Sum Swish Tan Tanh ThresholdedRelu Where Xor""".split()  # noqa: SIM905
)
_ALONG_ONE_AXIS = "ArgMax", "ArgMin", "Hardmax", "LayerNormalization", "LogSoftmax", "Softmax"


def is_harmless(b: OnnxBuilder, node: NodeMessage, inputs: Sequence[Any], opset: int) -> bool:
    """Tell whether a node computes the same elements whether or not a Squeeze kept its axes."""
    tensors = [x for x in inputs if isinstance(x, Value)]
    marked = [x for x in tensors if x in b.kept_axes]
    x, operator = marked[0], node.operator
    is_leading = all(b.kept_axes[y] == (0,) for y in marked)
    if node.domain:
        return False
    if operator in _ELEMENTWISE:  # broadcasting counts axes from the back
        alike = (y.shape == x.shape and b.kept_axes.get(y) == b.kept_axes[x] for y in tensors)
        same = all(is_alike or not y.rank for y, is_alike in zip(tensors, alike, strict=True))
        return same or (is_leading and opset >= 7)
    if operator == "Gather":
        return marked == tensors[1:]
    if marked != tensors[:1]:
        return False
    if operator == "Size" or _reduces_all_axes(node, tensors):
        return True
    if operator == "Reshape":  # unless a 0 in the shape copies a dimension
        return len(tensors) == 2 and {0, None}.isdisjoint(ops.known_dims(tensors[1]))
    if not is_leading:
        return False
    if operator in _ALONG_ONE_AXIS:
        is_last = not operator.startswith("Arg") and opset >= 13
        return -x.rank < _attribute(node, "axis", -1 if is_last else 0) < 0
    if operator == "MatMul":
        return x.rank >= 2 and tensors[1].rank <= 2
    if operator == "Gemm":  # Gemm reads a vector as a matrix of one row
        return x.rank == 2 and not _attribute(node, "transA", 0)
    return operator == "Expand"


def pass_on(b: OnnxBuilder, node: NodeMessage, inputs: Sequence[Any], y: Value) -> Value:
    """Mark a node's result `y` with the axes that it inherits from a Squeeze that kept them."""
    tensors = [x for x in inputs if isinstance(x, Value)]
    x = next(x for x in tensors if x in b.kept_axes)
    axes, operator = b.kept_axes[x], node.operator
    if operator == "Gather":
        axes = tuple(tensors[0].axis(_attribute(node, "axis", 0)) + axis for axis in axes)
    elif operator in ("Gemm", "Reshape", "Size") or not y.rank:
        axes = ()
    elif operator == "Expand":
        axes = axes if tensors[1].shape != (y.rank,) else ()
    elif operator in _ELEMENTWISE and any(z.rank == y.rank for z in {*tensors} - {*b.kept_axes}):
        axes = ()
    if y in inputs and b.kept_axes.get(y, ()) != axes:
        y = b.apply(ops.Reshape(y.shape), y)
    if axes:
        b.kept_axes[y] = axes
    return y


def kept_sizes(b: OnnxBuilder, held: Sequence[Any]) -> list[Dim]:
    """Return the sizes of the axes that a Squeeze kept in these values. ONNX drops any of 1."""
    tensors = (x for x in held if isinstance(x, Value))
    return [x.shape[axis] for x in tensors for axis in b.kept_axes.get(x, ())]


def checked(b: OnnxBuilder, y: Any, sizes: Sequence[Dim]) -> Any:
    """Return `y` with a run-time check that none of the sizes is 1, and add a note for each."""
    if not isinstance(y, Value):
        return y
    for size in dict.fromkeys(sizes):
        reason = f"a Squeeze without axes would drop the axis of size {size}"
        y = ops.require(y, ops.differ(b.extents(size), 1), reason)
        b.notes.append(
            f"A Squeeze without axes changes the model's results or their rank where {size} is 1, "
            "so the file fails there. To run at that size, convert with it fixed, or give the "
            "Squeeze its axes."
        )
    return y


def _reduces_all_axes(node: NodeMessage, tensors: Sequence[Value]) -> bool:
    names_axes = len(tensors) > 1 or "axes" in node.attributes
    keeps_rank = _attribute(node, "keepdims", 1) or _attribute(node, "noop_with_empty_axes", 0)
    return node.operator.startswith("Reduce") and not names_axes and not keeps_rank


def _attribute(node: NodeMessage, name: str, default: int) -> int:
    return node.attributes[name].value if name in node.attributes else default
