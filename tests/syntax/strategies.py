"""Generated syntax trees and texts, and the helpers that the syntax tests share."""

from __future__ import annotations

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from nnef_io.syntax import tree
from nnef_io.syntax.parser import parse_nnef
from nnef_io.syntax.tokens import PRECEDENCE, TYPE_NAMES

quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)

SAMPLE = """\
# above the version
version 1.0;  # beside the version

extension tract_registry tract_core;
# above an extension
extension tract_assert N >= 1;  # beside an extension

fragment declared<? = scalar>(x: tensor<?>, pads: (integer, integer)[] = [(0, 0)]) -> (y: tensor<>);

# a heading

# above a fragment
fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[])
{  # beside the brace
    properties = [('name', 'a # b; c'), ('version', 1)];
}  # after the brace

graph net(x, i"a/b") -> (y)
{
    x = external<scalar>(shape = [N, 4]);
    i"a/b" = external<scalar>(shape = [2 * N, 4]);

    w = variable<scalar>(label = 'layer/w', shape = [4, -1, 3]);
    ####
    #
    #   indented
    (p, [q, r]) = split(x, w, axis = 1, value = -inf, on = true);  # beside a statement
    s = [for i in range_of(p) if i > 0 yield p[i] + q[1:]];
    y = clamp(x, -1.5, 1e-05);

    # at the end of the block
}

# at the end of the file
"""


def in_graph(statements: str) -> str:
    """A document whose graph body starts on line 3."""
    return f"version 1.0;\ngraph g(x) -> (y) {{\n{statements}\n}}\n"


def expression(text: str) -> tree.Expr:
    return parse_nnef(in_graph(f"y = {text};")).graph.body[0].value


def tuples(items, min_size=0):
    return st.lists(items, min_size=min_size, max_size=3).map(tuple)


awkward = ["x", "i", "for", "in", "if", "else", "yield", "inf", "info", "true", "scalar", "graph"]
texts = st.text("a'\"\\#;{} ,\né", max_size=5) | st.text(max_size=4)
names = st.sampled_from(awkward) | texts
identifiers = st.builds(tree.Identifier, names, st.booleans())
type_names = st.sampled_from(sorted(TYPE_NAMES))
literals = st.builds(
    tree.Literal, st.booleans() | st.integers() | st.floats(allow_nan=False) | texts
)
targets = st.recursive(
    identifiers,
    lambda inner: (
        st.builds(tree.ArrayExpr, tuples(inner)) | st.builds(tree.TupleExpr, tuples(inner))
    ),
    max_leaves=3,
)


def calls(inner):
    arguments = tuples(st.builds(tree.Argument, st.none() | names, inner))
    return st.builds(tree.Call, names, arguments, st.none() | type_names)


expressions = st.recursive(
    identifiers | literals,
    lambda inner: st.one_of(
        st.builds(tree.Binary, st.sampled_from(sorted(PRECEDENCE)), inner, inner),
        st.builds(tree.Unary, st.sampled_from("-+!"), inner),
        st.builds(tree.Conditional, inner, inner, inner),
        st.builds(tree.ArrayExpr, tuples(inner)),
        st.builds(tree.TupleExpr, tuples(inner, 2)),
        st.builds(tree.Subscript, inner, inner),
        st.builds(tree.Span, inner, st.none() | inner, st.none() | inner),
        st.builds(
            tree.Comprehension, tuples(st.tuples(targets, inner), 1), st.none() | inner, inner
        ),
        calls(inner),
    ),
    max_leaves=10,
)
types = st.recursive(
    st.builds(tree.PrimitiveType, type_names) | st.builds(tree.TensorOf, st.none() | type_names),
    lambda inner: st.builds(tree.ArrayOf, inner) | st.builds(tree.TupleOf, tuples(inner, 1)),
    max_leaves=3,
)
bodies = tuples(st.builds(tree.Assignment, targets, expressions, comments=tuples(texts)))
fragments = st.builds(
    tree.Fragment,
    names,
    tuples(st.builds(tree.Parameter, names, types, st.none() | literals)),
    tuples(st.builds(tree.Parameter, names, types)),
    st.none() | bodies,
    st.just(True),
    st.none() | type_names,
)
documents = st.builds(
    tree.Document,
    st.just("1.0"),
    tuples(st.builds(tree.Extension, names, st.sampled_from(["", "N >= 1", ", b", "it's # a"]))),
    tuples(fragments),
    st.builds(tree.GraphDefinition, names, tuples(identifiers), tuples(identifiers), bodies),
    tuples(texts),
)
quant_entries = tuples(st.builds(tree.QuantEntry, names, calls(literals)))

SPLINTERS = [
    *"()[]{}<>,;:=-+*!?#'\"\\.e0 \n\r\t\x00\xa0é",
    *awkward,
    *(", ", "==", "->", "-0", "1e999", "<scalar>", 'i"x"', "[1, 2]", "x, ", "extension ", "= "),
]


def mutated(text: str, random) -> str:
    """`text` with a few short stretches dropped, replaced or inserted."""
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(text) + 1)
        end = start + random.choice([0, 0, 1, 1, 2, 6])
        text = text[:start] + random.choice(["", random.choice(SPLINTERS)]) + text[end:]
    return text
