"""Prints a syntax tree as text that parses to the same tree and means the same to consumers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from nnef_io.errors import NnefError
from nnef_io.syntax import tree
from nnef_io.syntax.tokens import (
    ESCAPED_STRING,
    LITERAL_WORDS,
    PRECEDENCE,
    TYPE_NAMES,
    WORD,
    escape,
    escape_for_tract,
    is_word,
)
from nnef_io.syntax.tree import COMPACT, Expr, Identifier, Layout, Literal

_INDENT = "    "
_WIDTH = 100
_TIGHTEST = max(PRECEDENCE.values()) + 1
_KHRONOS_KEYWORDS = TYPE_NAMES | {
    *("version", "extension", "graph", "fragment", "tensor"),
    *("for", "in", "if", "else", "yield", "length_of", "shape_of", "range_of"),
}
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_LIKE_A_NAMED_ARGUMENT = re.compile(rf"(?:{WORD}|i(?:{ESCAPED_STRING})) ==")
_LIKE_A_COMPREHENSION = re.compile(r"for[ (\[]")


def is_plain_name(name: str) -> bool:
    """Tell whether both tract and Khronos accept `name` as an identifier without quoting."""
    return is_word(name) and name not in _KHRONOS_KEYWORDS and not name.startswith(LITERAL_WORDS)


def format_nnef(document: tree.Document) -> str:
    """Return a tree as the text of graph.nnef. Raises `NnefError` for what NNEF lacks, like NaN."""
    lines = _commented(f"version {document.version};", document.comments, document.layout)
    extensions: list[str] = []
    for extension in document.extensions:
        extensions += _commented(_extension(extension), extension.comments, extension.layout)
    sections = [lines, extensions, *map(_fragment, document.fragments), _graph(document.graph)]
    sections[-1] += _closing(document.layout)
    return "\n\n".join("\n".join(_trimmed(section)) for section in sections if section) + "\n"


def format_quant(entries: Iterable[tree.QuantEntry]) -> str:
    """Return quantization entries as the text of a graph.quant."""
    lines: list[str] = []
    for entry in entries:
        key = f'"{entry.tensor}"' if is_word(entry.tensor) else _extended(entry.tensor)
        code = f"{entry.spelling or key}: {format_expr(entry.call)};"
        lines += _commented(code, entry.comments, entry.layout) + _closing(entry.layout)
    return "".join(f"{line}\n" for line in _trimmed(lines))


def format_expr(expr: Expr) -> str:
    """Return an expression as NNEF text, with the parentheses that it needs."""
    if isinstance(expr, Identifier):
        return _extended(expr.name) if expr.extended else _operand_name(expr.name)
    if isinstance(expr, Literal):
        return expr.spelling or _literal(expr.value)
    if isinstance(expr, tree.ArrayExpr):
        items = [format_expr(item) for item in expr.items]
        if items and items[0][0] == "f" and _LIKE_A_COMPREHENSION.match(items[0]):
            items[0] = f"({items[0]})"
        return f"[{', '.join(items)}]"
    if isinstance(expr, tree.Call):
        generic = f"<{expr.generic}>" if expr.generic else ""
        arguments = ", ".join([_argument(argument) for argument in expr.arguments])
        return f"{_operand_name(expr.name)}{generic}({arguments})"
    if isinstance(expr, tree.TupleExpr):
        return f"({', '.join([format_expr(item) for item in expr.items])})"
    if isinstance(expr, tree.Unary):
        return _unary(expr)
    if isinstance(expr, tree.Comprehension):
        return _comprehension(expr)
    if isinstance(expr, tree.Span):
        begin = "" if expr.begin is None else format_expr(expr.begin)
        end = "" if expr.end is None else format_expr(expr.end)
        return f"{_operand(expr.base, _TIGHTEST)}[{begin}:{end}]"
    if isinstance(expr, tree.Subscript):
        text = f"{_operand(expr.base, _TIGHTEST)}[{format_expr(expr.index)}]"
    elif isinstance(expr, tree.Binary):
        text = _binary(expr)
    else:
        text = _conditional(expr)
    return f"({text})" if expr.parenthesised else text


# Expressions


def _extended(name: str) -> str:
    return f'i"{escape_for_tract(name)}"'


def _declared_name(name: str) -> str:
    """Format a name that is being declared. There, `true` or `inf` needs no quoting."""
    return name if is_word(name) else _extended(name)


def _operand_name(name: str) -> str:
    return name if is_word(name) and name not in LITERAL_WORDS else _extended(name)


def _literal(value: bool | int | float | str) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return f"'{escape(value)}'"
    if isinstance(value, float):
        if math.isnan(value):
            raise NnefError("NNEF text has no literal for NaN")
        return repr(float(value)).replace("e+", "e")  # tract 0.22 cannot parse "e+"
    return str(value)


def _argument(argument: tree.Argument) -> str:
    text = format_expr(argument.value)
    if argument.name is not None:
        return f"{_operand_name(argument.name)} = {text}"
    # tract takes the `x =` of f(x == y) for the name of an argument.
    return f"({text})" if "==" in text and _LIKE_A_NAMED_ARGUMENT.match(text) else text


def _operand(expr: Expr, precedence: int = 0) -> str:
    """Format an operand, in parentheses if it would otherwise bind looser than `precedence`."""
    text = format_expr(expr)
    if isinstance(expr, Literal):
        enclose = text[0] == "-" and not expr.bare
    elif isinstance(expr, tree.Binary):
        enclose = PRECEDENCE[expr.operator] < precedence and not expr.parenthesised
    elif isinstance(expr, tree.Conditional):
        enclose = not expr.parenthesised
    else:
        enclose = isinstance(expr, tree.Unary)
    return f"({text})" if enclose else text


def _unary(expr: tree.Unary) -> str:
    operand = _operand(expr.operand, _TIGHTEST)
    if expr.operator == "-" and (operand[0].isdigit() or operand.startswith("inf")):
        return f"-({operand})"  # or the sign would become part of a number
    return expr.operator + operand


def _binary(expr: tree.Binary) -> str:
    precedence = PRECEDENCE[expr.operator]
    left, right = _operand(expr.left, precedence), _operand(expr.right, precedence + 1)
    if expr.operator == "<" and right in TYPE_NAMES:
        right = f"({right})"  # or a < scalar > b would start a generic call
    return f"{left} {expr.operator} {right}"


def _conditional(expr: tree.Conditional) -> str:
    chained = isinstance(expr.otherwise, tree.Conditional)
    otherwise = format_expr(expr.otherwise) if chained else _operand(expr.otherwise)
    return f"{_operand(expr.then)} if {_operand(expr.condition)} else {otherwise}"


def _comprehension(expr: tree.Comprehension) -> str:
    loops = ", ".join([f"{_target(name)} in {_operand(source)}" for name, source in expr.loops])
    condition = "" if expr.condition is None else f" if {format_expr(expr.condition)}"
    return f"[for {loops}{condition} yield {format_expr(expr.item)}]"


def _target(target: Expr) -> str:
    if isinstance(target, Identifier):
        return _extended(target.name) if target.extended else _declared_name(target.name)
    if isinstance(target, tree.ArrayExpr | tree.TupleExpr):
        items = ", ".join([_target(item) for item in target.items])
        return f"[{items}]" if isinstance(target, tree.ArrayExpr) else f"({items})"
    raise NnefError(f"cannot assign to {format_expr(target)}")


# Definitions


def _extension(extension: tree.Extension) -> str:
    text = extension.text
    if text.lstrip().startswith("#") or any(mark in text for mark in ";{}"):
        raise NnefError(f"an extension line cannot hold {text!r}")
    space = " " if text and not text.startswith(",") else ""
    end = "\n;" if "#" in text.rpartition("\n")[2] else ";"  # to Khronos it starts a comment
    return f"extension {_declared_name(extension.name)}{space}{text}{end}"


def _type(spec: tree.TypeSpec) -> str:
    if isinstance(spec, tree.PrimitiveType):
        return spec.name
    if isinstance(spec, tree.TensorOf):
        return f"tensor<{spec.item or ''}>"
    if isinstance(spec, tree.ArrayOf):
        return f"{_type(spec.item)}[]"
    return f"({', '.join([_type(item) for item in spec.items])})"


def _parameter(parameter: tree.Parameter) -> str:
    default = "" if parameter.default is None else f" = {format_expr(parameter.default)}"
    return f"{_declared_name(parameter.name)}: {_type(parameter.type)}{default}"


def _fragment(fragment: tree.Fragment) -> list[str]:
    default = f" = {fragment.generic_default}" if fragment.generic_default else ""
    name = _declared_name(fragment.name) + (f"<?{default}>" if fragment.generic else "")
    parameters = [_parameter(parameter) for parameter in fragment.parameters]
    results = ", ".join(map(_parameter, fragment.results))
    heading = f"fragment {name}({', '.join(parameters)}) -> ({results})"
    if len(heading) > _WIDTH and parameters:
        listed = ",\n".join(_INDENT + parameter for parameter in parameters)
        heading = f"fragment {name}(\n{listed}\n) -> ({results})"
    if fragment.body is None:
        return _commented(f"{heading};", fragment.comments, fragment.layout)
    return _block(heading, fragment.body, fragment.comments, fragment.layout)


def _graph(graph: tree.GraphDefinition) -> list[str]:
    inputs, outputs = ", ".join(map(_target, graph.inputs)), ", ".join(map(_target, graph.outputs))
    heading = f"graph {_declared_name(graph.name)}({inputs}) -> ({outputs})"
    return _block(heading, graph.body, graph.comments, graph.layout)


def _block(
    heading: str, body: Sequence[tree.Assignment], comments: Sequence[str], layout: Layout
) -> list[str]:
    inside: list[str] = []
    for statement in body:
        code = f"{_INDENT}{_target(statement.target)} = {format_expr(statement.value)};"
        if statement.comments or statement.layout is not COMPACT:
            inside += _commented(code, statement.comments, statement.layout, _INDENT)
        else:
            inside.append(code)
    inside += _closing(layout, _INDENT)
    return [
        *_above(comments, layout),
        heading,
        "{" + _trailing(layout.opening),
        *_trimmed(inside),
        "}" + _trailing(layout.trailing),
    ]


# Comments and blank lines


def _commented(code: str, comments: Sequence[str], layout: Layout, indent: str = "") -> list[str]:
    return [*_above(comments, layout, indent), code + _trailing(layout.trailing)]


def _above(comments: Sequence[str], layout: Layout, indent: str = "") -> list[str]:
    lines: list[str] = []
    blank_before = set(layout.blank_before)
    for index, comment in enumerate(comments):
        if index in blank_before:
            lines.append("")
        lines += _comment_lines(comment, indent)
    return [*lines, ""] if len(comments) in blank_before else lines


def _closing(layout: Layout, indent: str = "") -> list[str]:
    lines: list[str] = []
    for comment in layout.closing:
        lines += [""] if comment is None else _comment_lines(comment, indent)
    return lines


def _trailing(comment: str | None) -> str:
    return "" if comment is None else "  " + _comment(_LINE_BREAK.sub(" ", comment))


def _comment_lines(comment: str, indent: str) -> list[str]:
    return [indent + _comment(line) for line in _LINE_BREAK.split(comment)]


def _comment(line: str) -> str:
    """Prefix a line with `# `. The space is omitted before another `#`, so `####` stays intact."""
    return f"#{line}".rstrip() if line.startswith("#") else f"# {line}".rstrip()


def _trimmed(lines: list[str]) -> list[str]:
    """Drop a leading blank line from the lines of a section or block."""
    return lines[1:] if lines and not lines[0] else lines
