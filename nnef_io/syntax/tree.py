"""Defines the syntax tree of graph.nnef and graph.quant.

Nodes compare by content. Line numbers, comments and the original form of tokens are ignored.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Layout:
    """Holds the blank lines around a node, and its comments other than those above it.

    `blank_before` numbers the lines that follow a blank one: the comments above the node count from
    0, and the node comes last. `trailing` is the comment after the final `;` or `}`, and `opening`
    the one after `{`. `closing` holds the comments that end the block or file, with None for a
    blank line.
    """

    blank_before: tuple[int, ...] = ()
    trailing: str | None = None
    opening: str | None = None
    closing: tuple[str | None, ...] = ()


COMPACT = Layout()
SPACED = Layout(blank_before=(0,))


@dataclass(frozen=True, slots=True)
class Identifier:
    """A name. It is printed as `i"..."` if `extended` is set or it is not a plain identifier."""

    name: str
    extended: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True, eq=False)
class Literal:
    """A bool, integer, float or string. Two are equal if they have the same type and bits.

    `spelling` is the source token, where printing the value would lose something. `bare` marks a
    negative number written without parentheses, whose sign Khronos applies to all that follows.
    """

    value: bool | int | float | str
    spelling: str | None = None
    bare: bool = False

    def _key(self) -> tuple[type, object]:
        value = self.value
        return type(value), struct.pack("<d", value) if isinstance(value, float) else value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, slots=True)
class ArrayExpr:
    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class TupleExpr:
    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Unary:
    """A prefix operator and its operand: `-x`, `+x` or `!x`."""

    operator: str
    operand: Expr


@dataclass(frozen=True, slots=True)
class Binary:
    operator: str
    left: Expr
    right: Expr
    parenthesised: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Conditional:
    """A conditional expression: `then if condition else otherwise`."""

    condition: Expr
    then: Expr
    otherwise: Expr
    parenthesised: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Comprehension:
    """The form `[for a in xs, b in ys if condition yield item]`. Its loops advance together."""

    loops: tuple[tuple[Expr, Expr], ...]
    condition: Expr | None
    item: Expr


@dataclass(frozen=True, slots=True)
class Subscript:
    base: Expr
    index: Expr
    parenthesised: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Span:
    """A slice expression: `base[begin:end]`, where either bound may be omitted."""

    base: Expr
    begin: Expr | None
    end: Expr | None


@dataclass(frozen=True, slots=True)
class Argument:
    """An argument of a call: `name = value`, or a positional `value` if `name` is None."""

    name: str | None
    value: Expr


@dataclass(frozen=True, slots=True)
class Call:
    """A call: `name<generic>(arguments)`. Built-ins such as `length_of` are calls too."""

    name: str
    arguments: tuple[Argument, ...]
    generic: str | None = None


Expr = (
    Identifier
    | Literal
    | ArrayExpr
    | TupleExpr
    | Unary
    | Binary
    | Conditional
    | Comprehension
    | Subscript
    | Span
    | Call
)


@dataclass(frozen=True, slots=True)
class Assignment:
    """A statement `target = value;`, whose target is a name, or arrays and tuples of names."""

    target: Expr
    value: Expr
    line: int = field(default=0, compare=False)
    comments: tuple[str, ...] = field(default=(), compare=False)
    layout: Layout = field(default=COMPACT, compare=False)


@dataclass(frozen=True, slots=True)
class PrimitiveType:
    """One of the types `integer`, `scalar`, `logical` and `string`, or the generic type `?`."""

    name: str


@dataclass(frozen=True, slots=True)
class TensorOf:
    """The type `tensor<item>`, or `tensor<>` if `item` is None."""

    item: str | None


@dataclass(frozen=True, slots=True)
class ArrayOf:
    """The array type `item[]`."""

    item: TypeSpec


@dataclass(frozen=True, slots=True)
class TupleOf:
    items: tuple[TypeSpec, ...]


TypeSpec = PrimitiveType | TensorOf | ArrayOf | TupleOf


@dataclass(frozen=True, slots=True)
class Parameter:
    """A parameter or a result of a fragment."""

    name: str
    type: TypeSpec
    default: Expr | None = None


@dataclass(frozen=True, slots=True)
class Fragment:
    """A fragment definition, or only its declaration where `body` is None."""

    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    body: tuple[Assignment, ...] | None
    generic: bool = False
    generic_default: str | None = None
    line: int = field(default=0, compare=False)
    comments: tuple[str, ...] = field(default=(), compare=False)
    layout: Layout = field(default=COMPACT, compare=False)


@dataclass(frozen=True, slots=True)
class GraphDefinition:
    """The main graph of a model: `graph name(inputs) -> (outputs) { body }`."""

    name: str
    inputs: tuple[Identifier, ...]
    outputs: tuple[Identifier, ...]
    body: tuple[Assignment, ...]
    line: int = field(default=0, compare=False)
    comments: tuple[str, ...] = field(default=(), compare=False)
    layout: Layout = field(default=COMPACT, compare=False)


@dataclass(frozen=True, slots=True)
class Extension:
    """A line `extension name text;`, where `text` is whatever follows the first name."""

    name: str
    text: str = ""
    comments: tuple[str, ...] = field(default=(), compare=False)
    layout: Layout = field(default=COMPACT, compare=False)


@dataclass(frozen=True, slots=True)
class Document:
    """The root of the syntax tree, which stands for a whole graph.nnef."""

    version: str
    extensions: tuple[Extension, ...]
    fragments: tuple[Fragment, ...]
    graph: GraphDefinition
    comments: tuple[str, ...] = field(default=(), compare=False)
    layout: Layout = field(default=COMPACT, compare=False)


@dataclass(frozen=True, slots=True)
class QuantEntry:
    """One line of graph.quant: `"tensor": call;`. `spelling` is the key as written."""

    tensor: str
    call: Call
    line: int = field(default=0, compare=False)
    comments: tuple[str, ...] = field(default=(), compare=False)
    layout: Layout = field(default=COMPACT, compare=False)
    spelling: str | None = field(default=None, compare=False)
