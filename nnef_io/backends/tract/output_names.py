"""Makes tract's `output_name` give each output the name that it has in the file.

tract names an output after the last node that computes it, once its optimizer has run. A statement
that adds several nodes gives that node a suffix, and a plain `copy` is removed. So an output is
negated twice, which tract does in place, and never simplifies.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nnef_io import ops
from nnef_io.backends.tract.workarounds.constants import hidden_while_loading
from nnef_io.ir.graph import Graph, Value

_NEGATIONS = {"f": "neg", "i": "neg", "u": "bitnot", "b": "not"}
_FOLDED_AT_ONCE = 16
"""tract folds constants with fewer elements as it parses, and shares one node among equal ones."""


def with_named_outputs(graph: Graph) -> Graph:
    """Return the graph with a double negation on each output that tract would otherwise rename."""
    negated = {
        (n.op, n.inputs[0]): n.outputs[0] for n in graph.nodes if isinstance(n.op, ops.Unary)
    }
    cut = {n.inputs[0] for n in graph.nodes if isinstance(n.op, ops.Slice)}
    inputs = dict(zip(graph.input_names, graph.inputs, strict=True))
    nodes, outputs = list(graph.nodes), dict[str, Value]()
    for name, y in zip(graph.output_names, graph.outputs, strict=True):
        if name in outputs:
            continue
        is_named = inputs.get(name) is y or (_keeps_its_name(y) and y not in cut)
        while not is_named or y in outputs.values():
            with y.builder.region() as added:
                if y.data is not None and 0 < y.data.size < _FOLDED_AT_ONCE:
                    y = hidden_while_loading(y)
                y = _negation(_negation(y, negated), negated)
            nodes += added
            is_named = True
        outputs[name] = y
    return replace(graph, nodes=nodes, outputs=[outputs[name] for name in graph.output_names])


def _negation(x: Value, known: dict[tuple[ops.Unary, Value], Value]) -> Value:
    """Return the negation of `x`, reusing an equal node, which tract would merge with a new one."""
    op = ops.Unary(_NEGATIONS[x.dtype.kind])
    if (op, x) not in known:
        (known[op, x],) = x.builder.add(op, (x,), [x.type])
    return known[op, x]


def _keeps_its_name(y: Value) -> bool:
    """Tell whether an output comes from one node that tract's optimizer will not rename.

    A decoder's key and value caches do. Negating them would copy them, as attention reads them too.
    """
    node = y.producer
    if node is None or any(x.is_constant for x in node.inputs):
        return False
    if isinstance(node.op, ops.Concat):
        return not y.type.is_fixed or any(x.producer is None for x in node.inputs)
    if isinstance(node.op, ops.Gather):  # one index can become a slice
        return not y.type.is_fixed and node.inputs[1].rank > 1
    return False


def reserved_prefixes(name: str) -> Iterator[str]:
    """Yield each prefix of an output's name that ends before an underscore.

    No statement may have such a name, because tract could add a suffix that makes it the output's.
    """
    return (name[:i] for i, letter in enumerate(name) if i and letter == "_")
