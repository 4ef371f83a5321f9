"""Evaluates statements and expressions, expanding each fragment where it is called.

The evaluating methods are generators. A call of a fragment yields a new generator for `_run` to
drive, so that deep recursion in a model uses no Python stack.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Generator, Iterable, Sequence
from typing import Any

from nnef_io import errors, ops
from nnef_io.container.paths import GRAPH, QUANT
from nnef_io.errors import GraphError, LimitError, NnefError
from nnef_io.frontends.nnef import dialects, entries, limits, operators, quantization
from nnef_io.frontends.nnef.composites import Composites
from nnef_io.frontends.nnef.context import Context, Shared
from nnef_io.frontends.nnef.declarations import GENERIC, check_terms
from nnef_io.frontends.nnef.invocation import first_opaque, invoke, opaque
from nnef_io.frontends.nnef.operations import OPERATIONS, REGISTRIES
from nnef_io.frontends.nnef.signatures import Arguments, bind_as_tract, match
from nnef_io.frontends.nnef.source import Source
from nnef_io.frontends.nnef.terms import Bindings, Opaque, QuantizedType, Term, describe
from nnef_io.ir.graph import Origin, Value
from nnef_io.syntax import tree
from nnef_io.syntax.dialect import as_khronos_reads

Steps = Generator[Any, Any, Term]

_DECLARE_SYMBOLS = ("external", "tract_core_external")
_TRACT_ONLY = ("tract_", "recip", "square")
_BAD_NUMBERS = (ArithmeticError, LookupError, ValueError)  # raised by numpy or Python


class Expansion(Context):
    """Evaluates the statements of one graph.nnef, and adds their nodes to the shared builder."""

    def __init__(self, source: Source, shared: Shared, dialect: str, guessed: bool = False) -> None:
        super().__init__(source, shared, dialect, guessed)
        self.scope: Bindings = {}
        self.entries: dict[Value, tree.Call] = {}  # graph.quant entries to keep for Khronos
        self._assigned: set[Value] = set()
        self._fragments: dict[str, tree.Fragment] = {}
        self._composites = Composites(self, self._fragments)
        self._stack: list[tree.Assignment] = []  # the calling statements, then the current one
        self._is_nested = False  # the current call is an argument, so graph.quant skips it
        self._declares = False  # whether an unknown name declares a new symbol
        self._allows_operators = dialects.allows_operators(source.document)
        for fragment in source.document.fragments:
            if self._fragments.setdefault(fragment.name, fragment) is not fragment:
                place = f"{source.name}: {GRAPH}:{fragment.line}"
                raise GraphError(f"{place}: the fragment {fragment.name!r} is defined twice")

    def outputs(self, body: Iterable[tree.Assignment] | None = None) -> list[Term]:
        """Evaluate the graph's statements, or `body` in their place, and return the outputs."""
        graph = self.source.document.graph
        try:
            _run(self._block(body or graph.body, self.scope, self.arguments is None))
        except NnefError as error:
            raise self._located(error) from None
        except RecursionError:
            raise self._located(LimitError("arrays or expressions nest too deeply")) from None
        except _BAD_NUMBERS as error:
            raise self._located(GraphError(f"the arguments are invalid: {error}")) from error
        for name in graph.inputs:
            if not self.is_tract and name.name not in self.inputs:
                fault = f"the input {name.name!r} is never assigned by 'external'"
                raise GraphError(f"{self.place()}: {fault}")
        for name in graph.outputs:
            if name.name not in self.scope:
                raise GraphError(f"{self.place()}: the output {name.name!r} is never assigned")
        return [self.scope[name.name] for name in graph.outputs]

    def place(self) -> str:
        current = self._stack[-1] if self._stack else self.source.document.graph
        return f"{self.source.name}: {GRAPH}:{current.line}"

    def fragment(self, name: str) -> tree.Fragment:
        fragment = self._fragments.get(name)
        if fragment is None or fragment.body is None:
            raise GraphError(f"there is no fragment {name!r}{_suggestion(name, self._fragments)}")
        return fragment

    def expand(self, fragment: tree.Fragment, scope: Bindings) -> list[Term]:
        _run(self._body(fragment, scope))
        return [scope[result.name] for result in fragment.results]

    def submodel(self, label: str, arguments: Sequence[Term]) -> list[Term]:
        inner = Expansion(self.source.submodel(label), self.shared, dialects.TRACT)
        inner.arguments = list(arguments)
        outputs = inner.outputs()
        if inner.arguments:
            raise GraphError(f"the submodel {label!r} has fewer than {len(arguments)} inputs")
        return outputs

    def quant_entry(self) -> tuple[str, Bindings] | None:
        entry = self.source.quant.get(self.target)
        if entry is None:
            return None
        named = {str(a.name): _run(self._evaluate(a.value, {})) for a in entry.call.arguments}
        return entry.call.name, named

    def quant_type(self) -> QuantizedType | None:
        if not self.is_tract or self._is_nested or (listed := self.quant_entry()) is None:
            return None
        try:
            if listed[0] not in quantization.ENTRIES:
                raise GraphError(f"tract does not read {listed[0]}")
            name = quantization.ENTRIES[listed[0]](self, Arguments([], listed[1]))
            quantized_type = quantization.parse_type(str(name))
        except GraphError as error:
            raise GraphError(f"{QUANT}:{self.source.quant[self.target].line}: {error}") from None
        assert isinstance(quantized_type, QuantizedType)
        return quantized_type

    def _located(self, error: NnefError) -> NnefError:
        """Return a copy of an error whose message starts with the file, line and statement."""
        if not self._stack or isinstance(error, errors.ParseError):
            return error
        current, outermost = self._stack[-1], self._stack[0]
        what = f" = {current.value.name}(...)" if isinstance(current.value, tree.Call) else ""
        called = f" (reached from line {outermost.line})" if len(self._stack) > 1 else ""
        return type(error)(f"{self.place()}: {_first_name(current.target)}{what}: {error}{called}")

    # Statements

    def _block(self, body: Iterable[tree.Assignment], scope: Bindings, is_main: bool) -> Steps:
        stack, outer_target = self._stack, self.target
        quantizes = self.is_tract and bool(self.source.quant)
        for statement in body:
            stack.append(statement)
            target, value = statement.target, statement.value
            self.target = _first_name(target)
            if not self.is_tract:
                if isinstance(value, tree.Binary) and is_main and not self._allows_operators:
                    self.detect_tract()
                value = as_khronos_reads(value)
            if is_main:
                self.b.origin = _origin(self.target, statement, scope)
            if type(value) is tree.Call:
                term = yield from self._call(value, scope)
            else:
                term = yield from self._evaluate(value, scope)
            for name, part in self._unpack(target, term):
                if name in scope and not self.is_tract:
                    raise GraphError(f"{name!r} is already assigned")
                if quantizes:
                    part = self._requantized(name, part)
                elif is_main and type(part) is Value and self.source.quant:
                    part = self._with_entry(statement, name, part)
                if is_main and type(part) is Value and not part.name:
                    part.name = name
                scope[name] = part
            stack.pop()
        self.target = outer_target
        return ()

    def _unpack(self, target: tree.Expr, term: Term) -> list[tuple[str, Term]]:
        """Pair each name on the left of an assignment with its part of the assigned term."""
        if type(target) is tree.Identifier:
            return [(target.name, term)]
        assert isinstance(target, tree.ArrayExpr | tree.TupleExpr)
        count = len(target.items)
        parts: Sequence[Term] = term if isinstance(term, list | tuple) else [term]
        if isinstance(term, Opaque):
            parts = [term] * count
        if len(parts) != count:
            raise GraphError(f"{count} names are assigned {len(parts)} values")
        return [
            pair for both in zip(target.items, parts, strict=True) for pair in self._unpack(*both)
        ]

    def _requantized(self, name: str, term: Term) -> Term:
        """Cast a term to the quantized dtype that graph.quant lists for `name`, if there is one."""
        self.target, self._is_nested = name, False
        quantized_type = self.quant_type()
        if quantized_type is None or isinstance(term, Opaque):
            return term
        return quantization.convert(self, term, quantized_type)

    def _with_entry(self, statement: tree.Assignment, name: str, x: Value) -> Value:
        """Apply a tensor's entry in graph.quant as the standard does, and return the result.

        If `Source.is_quantized`, the entry rounds the tensor. Otherwise it is only kept as a hint.
        """
        entry = self.source.quant.get(name)
        if entry and entry.call.name in quantization.STANDARD and x.dtype.kind == "f":
            call = statement.value
            is_variable = isinstance(call, tree.Call) and call.name == "variable"
            is_decoded = is_variable and not x.is_constant
            rounds = self.source.is_quantized and self.shared.rounds and not is_decoded
            if rounds:
                self.target, x.name = name, x.name or name
                listed = self.quant_entry()
                assert listed is not None
                x = entries.rounded(self, x, *listed)
            elif x in self._assigned:  # a copy's entry must not apply to the original
                (x,) = self.b.add(ops.Cast(x.dtype), (x,), [x.type])
            if not ((rounds or is_decoded) and entries.is_dequantized(x)):
                self.entries[x] = entry.call
        self._assigned.add(x)
        return x

    # Expressions

    def _evaluate(self, expr: tree.Expr, scope: Bindings) -> Steps:
        self.spend(limits.STEP)
        if isinstance(expr, tree.Literal):
            return expr.value
        if isinstance(expr, tree.Identifier):
            return self._lookup(expr.name, scope)
        if isinstance(expr, tree.Call):
            return (yield from self._call(expr, scope))
        if isinstance(expr, tree.ArrayExpr | tree.TupleExpr):
            self.spend(len(expr.items))
            elements: list[Term] = []
            for x in expr.items:
                element = (
                    x.value if type(x) is tree.Literal else (yield from self._evaluate(x, scope))
                )
                elements.append(element)
            return elements if isinstance(expr, tree.ArrayExpr) else tuple(elements)
        if isinstance(expr, tree.Conditional):
            holds = _condition((yield from self._evaluate(expr.condition, scope)))
            return (yield from self._evaluate(expr.then if holds else expr.otherwise, scope))
        if isinstance(expr, tree.Comprehension):
            return (yield from self._comprehension(expr, scope))
        operands: list[Any] = []
        for part in _operands(expr):
            operands.append(part and (yield from self._evaluate(part, scope)))
        return first_opaque(self, *(x for x in operands if isinstance(x, Opaque))) or (
            self._operate(expr, *operands)
        )

    def _operate(self, expr: tree.Expr, *operands: Any) -> Term:
        if isinstance(expr, tree.Binary):
            result = operators.binary(self, expr.operator, *operands)
            name = operators.BINARY.get(expr.operator, "")
        elif isinstance(expr, tree.Unary):
            result = operators.unary(expr.operator, *operands)
            name = operators.UNARY[expr.operator]
        elif isinstance(expr, tree.Subscript):
            return operators.subscript(self, *operands)
        else:
            return operators.span(self, *operands)
        if result is not None:
            return result
        self._is_nested = self._is_argument(expr)
        return invoke(self, OPERATIONS[name], Arguments(list(operands), {}))

    def _is_argument(self, expr: tree.Expr) -> bool:
        return bool(self._stack) and expr is not self._stack[-1].value

    def _lookup(self, name: str, scope: Bindings) -> Term:
        if name in scope:
            return scope[name]
        if name in self.symbols:
            return self.symbols[name]
        if self._declares:
            self.detect_tract()
            return self.declare(name)
        raise GraphError(f"{name!r} is not defined{_suggestion(name, scope)}")

    def _comprehension(self, expr: tree.Comprehension, scope: Bindings) -> Steps:
        arrays = []
        for _, source in expr.loops:
            array = yield from self._evaluate(source, scope)
            if isinstance(array, Opaque):
                return array
            if not isinstance(array, list):
                raise GraphError(f"a loop must run over an array, not {describe(array)}")
            arrays.append(array)
        if any(len(array) != len(arrays[0]) for array in arrays):
            raise GraphError("the loops of a comprehension must run over arrays of equal length")
        self.spend(len(scope) + limits.STEP * len(arrays) * len(arrays[0]))
        inner, elements = dict(scope), []
        for row in zip(*arrays, strict=True):
            for (target, _), element in zip(expr.loops, row, strict=True):
                inner.update(self._unpack(target, element))
            if not expr.condition or _condition((yield from self._evaluate(expr.condition, inner))):
                elements.append((yield from self._evaluate(expr.item, inner)))
        return elements

    # Calls

    def _call(self, call: tree.Call, scope: Bindings) -> Steps:
        name, declared_before = call.name, self._declares
        self._declares = declared_before or name in _DECLARE_SYMBOLS
        self.spend(limits.STEP * len(call.arguments))
        arguments = Arguments([], {})
        fragment, operation = self._fragments.get(name), OPERATIONS.get(name)
        if fragment and operation and fragment.body is None:
            fragment = None
        given: Iterable[tuple[str | None, tree.Expr]] = ((a.name, a.value) for a in call.arguments)
        if self.is_tract and fragment:
            given = bind_as_tract(self, call, _parameters(fragment), positional=False)
        elif self.is_tract and operation and operation.parameters:
            given = bind_as_tract(self, call, operation.parameters, operation.positional)
        for key, value in given:
            if type(value) is tree.Identifier:
                term = self._lookup(value.name, scope)
            else:
                term = yield from self._evaluate(value, scope)
            if key is None and not arguments.named:
                arguments.positional.append(term)
            elif key is None:
                raise GraphError("an argument without a name follows one with a name")
            elif key in arguments.named:
                raise GraphError(f"the argument {key!r} is given twice")
            else:
                arguments.named[key] = term
        self._declares = declared_before
        generic = scope.get(GENERIC) if call.generic == GENERIC else call.generic
        self.generic = generic if isinstance(generic, str) else None
        if fragment:
            return (yield self._call_fragment(fragment, arguments))
        if not self.is_tract and name.startswith(_TRACT_ONLY):
            self.detect_tract()
        if operation:
            self._is_nested = self._is_argument(call)
            return invoke(self, operation, arguments)
        return self._other_call(name, arguments)

    def _other_call(self, name: str, arguments: Arguments) -> Term:
        """Evaluate a call that names neither an operation nor a fragment, such as a built-in."""
        if name in operators.BUILT_INS:
            if len(arguments.positional) != 1 or arguments.named:
                raise GraphError(f"{name} takes one argument")
            (term,) = arguments.positional
            return term if isinstance(term, Opaque) else operators.BUILT_INS[name](self, term)
        if foreign := sorted(self.source.registries - REGISTRIES):
            return opaque(self, f"{name} cannot be run: the registry {foreign[0]} is unknown")
        known = [*OPERATIONS, *self._fragments]
        if name.startswith("tract_") and self.is_tract:  # a newer tract may have it
            reason = f"{name} cannot be run: nnef_io does not know this operation of tract"
            return opaque(self, reason + _suggestion(name, known))
        raise GraphError(f"there is no operation or fragment {name!r}{_suggestion(name, known)}")

    def _call_fragment(self, fragment: tree.Fragment, arguments: Arguments) -> Steps:
        generic = self.generic
        names = _parameters(fragment)
        required = [p.name for p in fragment.parameters if p.default is None]
        self.spend(limits.NODE // 2 + limits.STEP * (len(names) + len(fragment.results)))
        scope = match(fragment.name, names, required, arguments)
        for parameter in fragment.parameters:
            if parameter.default is not None and parameter.name not in scope:
                default = parameter.default
                default = default if self.is_tract else as_khronos_reads(default)
                scope[parameter.name] = yield from self._evaluate(default, {})
        if generic := generic or fragment.generic_default:
            scope[GENERIC] = generic
        if not self.is_tract:
            check_terms(self, fragment.parameters, scope)
        if fragment.body is None:
            return opaque(self, f"{fragment.name} cannot be run: it is declared without a body")
        results: Sequence[Term] | None = self._composites.results(fragment, scope)
        if results is None:
            yield from self._body(fragment, scope)
            results = [scope[result.name] for result in fragment.results]
        return results[0] if len(results) == 1 else tuple(results)

    def _body(self, fragment: tree.Fragment, scope: Bindings) -> Steps:
        if len(self._stack) > limits.CALL_DEPTH:
            raise LimitError(
                f"the recursion of {fragment.name!r} is too deep:"
                f" the limit is {limits.CALL_DEPTH:,} nested calls"
            )
        yield from self._block(fragment.body or (), scope, is_main=False)
        for result in fragment.results:
            if result.name not in scope:
                raise GraphError(f"{fragment.name} never assigns its result {result.name!r}")
        if not self.is_tract:
            check_terms(self, fragment.results, scope)
        return ()


def _run(steps: Steps) -> Term:
    """Return a generator's result. Run each generator that it yields, and send that result back."""
    stack: list[Steps] = [steps]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    return result


def _operands(
    expr: tree.Unary | tree.Binary | tree.Subscript | tree.Span,
) -> list[tree.Expr | None]:
    if isinstance(expr, tree.Unary):
        return [expr.operand]
    if isinstance(expr, tree.Binary):
        return [expr.left, expr.right]
    if isinstance(expr, tree.Subscript):
        return [expr.base, expr.index]
    return [expr.base, expr.begin, expr.end]


def _parameters(fragment: tree.Fragment) -> Collection[str]:
    return dict.fromkeys(parameter.name for parameter in fragment.parameters)


def _condition(term: Term) -> bool:
    if not isinstance(term, bool):
        raise GraphError(f"a condition must be true or false, not {describe(term)}")
    return term


def _first_name(target: tree.Expr) -> str:
    while isinstance(target, tree.ArrayExpr | tree.TupleExpr) and target.items:
        target = target.items[0]
    return target.name if isinstance(target, tree.Identifier) else ""


def _origin(name: str, statement: tree.Assignment, scope: Bindings) -> Origin:
    value = statement.value
    if type(value) is not tree.Call:
        return Origin(name, f"line {statement.line}")
    terms = [scope.get(a.value.name) for a in value.arguments if type(a.value) is tree.Identifier]
    inputs = tuple([term for term in terms if type(term) is Value])
    return Origin(name, f"{value.name}, line {statement.line}", inputs)


def _suggestion(name: str, known: Iterable[str]) -> str:
    recent = [other for other in list(known)[-1000:] if len(other) < 200]
    close = difflib.get_close_matches(name[:200], recent, 1, 0.75)
    return f"; did you mean {close[0]!r}?" if close else ""
