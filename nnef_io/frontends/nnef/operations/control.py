"""Reads tract's scans and nested models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nnef_io import ops
from nnef_io.errors import GraphError, LimitError, UnsupportedError
from nnef_io.frontends.nnef import attributes, limits
from nnef_io.frontends.nnef.attributes import Axis, Terms
from nnef_io.frontends.nnef.context import Context
from nnef_io.frontends.nnef.signatures import reads
from nnef_io.frontends.nnef.terms import Bindings, Opaque, Quantized, Term, describe
from nnef_io.ir import dims
from nnef_io.ir.graph import Value, ancestry
from nnef_io.ir.types import F32
from nnef_io.ops.control import Step


class _Chunking(NamedTuple):
    """Says how a scan slices or builds a tensor on `axis`. A negative `chunk` runs backwards."""

    axis: int
    chunk: int

    def steps(self, x: Value) -> Value:
        """Rearrange `x` so that axis 0 counts its chunks, padding an incomplete one."""
        x, size = ops.move_axis(x, self.axis, 0), abs(self.chunk)
        if size == 1:
            return x
        count = dims.ceil_divide(x.shape[0], size)
        padding = count * size - x.shape[0]
        x = ops.pad_axis(x, 0, *((0, padding) if self.chunk > 0 else (padding, 0)))
        return ops.reshape(x, [count, size, *x.shape[1:]])

    def body_input(self, step: Value) -> Value:
        return ops.move_axis(step if abs(self.chunk) == 1 else ops.squeeze(step, 0), 0, self.axis)

    def body_output(self, result: Value) -> Value:
        moved = ops.move_axis(result, self.axis, 0)
        return moved if moved.shape[0] == 1 else ops.unsqueeze(moved, 0)

    def joined(self, pieces: Value, rank: int) -> Value:
        return ops.move_axis(ops.flatten(pieces, 0, 1 + pieces.rank - rank), 0, self.axis)


def _tuples(r: Context, name: str, given: Terms, *annotations: object) -> list[Any]:
    """Convert each tuple in one of a scan's list arguments to the types in `annotations`."""
    entries, types = [], list(map(attributes.parameter_type, annotations))
    for entry in given:
        try:
            if not isinstance(entry, tuple | list) or len(entry) != len(types):
                raise attributes.Mismatch
            entries.append([type.convert(r, x) for type, x in zip(types, entry, strict=True)])
        except attributes.Mismatch:
            expected = ", ".join(type.description for type in types)
            raise GraphError(f"{name!r} must hold ({expected}), not {describe(entry)}") from None
    return entries


def _declared_name(name: str, names: Sequence[str]) -> str:
    """Find a name among a body's parameters or results, where tract may have escaped it."""
    plain = "".join(c if c.isalnum() else "_" for c in name)
    for candidate in name, plain, f"_{plain}":
        if candidate in names:
            return candidate
    raise GraphError(f"the body has no parameter or result {name!r}")


def _like(original: Term, x: Value) -> Term:
    return Quantized(x, original.type) if isinstance(original, Quantized) else x


@reads("tract_core_scan", raw=True)
def scan(
    r: Context,
    body: str,
    scan: Terms,
    full: Terms,
    state: Terms,
    output: Terms,
    skip: Axis = 0,
    reset_every_turn: bool = False,
    external_state: bool = False,
) -> Term:
    """Run the fragment `body` on each chunk of the `scan` tensors. It gets `full` ones whole."""
    fragment = r.fragment(body)
    parameters, results = ([p.name for p in ps] for ps in (fragment.parameters, fragment.results))
    r.spend(len(parameters + results) ** 2)
    scanned = {
        _declared_name(name, parameters): (x, _Chunking(axis, chunk))
        for name, x, axis, chunk in _tuples(r, "scan", scan, str, Term, Axis, int)
    }
    fixed = {_declared_name(n, parameters): x for n, x in _tuples(r, "full", full, str, Term)}
    states = _tuples(r, "state", state, str, Term, str)
    initial = {_declared_name(name, parameters): x for name, x, _ in states}
    fed_back = {_declared_name(name, results) for *_, name in states}
    output = [(*x, 1) if isinstance(x, tuple) and len(x) == 3 else x for x in output]
    wanted = [
        (
            _declared_name(name, results),
            attributes.one_of("an output", kind, ("full", "last")),
            _Chunking(*along),
        )
        for name, kind, *along in _tuples(r, "output", output, str, str, Axis, int)
    ]
    if unbound := [name for name in parameters if name not in (*scanned, *fixed, *initial)]:
        raise GraphError(f"nothing is given for the body's parameter {unbound[0]!r}")
    if len(fed_back) != len(initial) or any(not along.chunk for _, along in scanned.values()):
        raise GraphError("each state needs a result of its own, and a chunk cannot be 0")
    if r.shared.scans == limits.SCAN_DEPTH:
        raise LimitError(f"scans nest too deeply: the limit is {limits.SCAN_DEPTH}")

    # tract pairs the states with their results by position, whatever the names say.
    carried = [name for name in results if name in fed_back]
    if len(carried) == len(initial):
        initial = {name: initial[name] for name in parameters if name in initial}
    else:  # tract's writer can list a result twice, and then only the names give the pairs
        carried = [_declared_name(name, results) for *_, name in states]
    keeps_state = bool(initial) and not (reset_every_turn or external_state)
    if skip and initial and not keeps_state:
        raise UnsupportedError("it skips the start of a stream, but clears its state at every call")
    loop = _Loop(r, body, scanned, fixed, initial, carried, keeps_state, skip if initial else 0)
    keeps_state_in_scan = initial and r.shared.scans and not reset_every_turn
    return tuple(loop.invariant_outputs(wanted) if keeps_state_in_scan else loop.outputs(wanted))


class _Loop(NamedTuple):
    r: Context
    body: str
    scanned: dict[str, tuple[Term, _Chunking]]
    fixed: Bindings
    initial: Bindings
    carried: list[str]
    keeps_state: bool
    skip: int
    """The number of initial steps that leave the states unchanged. Their outputs are undefined."""

    def invariant_outputs(self, wanted: list[tuple[str, str, _Chunking]]) -> list[Term]:
        """Return the outputs of a stateful scan inside another scan, by evaluating its body once.

        Raise `UnsupportedError` if an output depends on a state or on a scanned input.
        """
        r, scope = self.r, dict(self.fixed)
        stepped = self.initial | {name: x for name, (x, _) in self.scanned.items()}
        scope |= {name: r.b.input(r.tensor(x).type) for name, x in stepped.items()}
        unknown = [r.tensor(scope[name]) for name in stepped]
        r.shared.scans += 1
        try:
            r.expand(r.fragment(self.body), scope)
        finally:
            r.shared.scans -= 1
        outputs = [scope[name] for name, kind, _ in wanted if kind == "last"]
        sources = (x for y in outputs for x in ancestry(r.tensor(y))[1])
        if len(outputs) < len(wanted) or any(x in unknown for x in sources):
            raise UnsupportedError(
                "its state lasts from one step of the enclosing scan to the next"
            )
        return outputs

    def outputs(self, wanted: list[tuple[str, str, _Chunking]]) -> list[Term]:
        """Build the scan, and return each wanted result from all steps ("full") or the "last"."""
        r, fragment = self.r, self.r.fragment(self.body)
        reverse = all(along.chunk < 0 for _, along in self.scanned.values())
        collected = [
            entry for entry in wanted if entry[1] == "full" or entry[0] not in self.carried
        ]
        scope = dict(self.fixed)

        def in_order(x: Value, along: _Chunking) -> Value:
            return x if (along.chunk < 0) == reverse else ops.reverse(x, 0)

        def step(states: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
            for (name, original), x in zip(self.initial.items(), states, strict=True):
                scope[name] = _like(original, x)
            for (name, (original, along)), x in zip(self.scanned.items(), slices, strict=True):
                scope[name] = _like(original, along.body_input(x))
            for result in r.expand(fragment, scope):
                if isinstance(result, Opaque):
                    raise UnsupportedError(result.reason)
            return [r.tensor(scope[name]) for name in self.carried], [
                along.body_output(x) if kind == "full" else ops.unsqueeze(x, 0)
                for name, kind, along in collected
                for x in [r.tensor(scope[name])]
            ]

        steps = [in_order(along.steps(r.tensor(x)), along) for x, along in self.scanned.values()]
        first = [r.tensor(x) for x in self.initial.values()]
        if self.skip:
            first.append(r.b.constant(self.skip, F32))
        r.shared.scans += 1
        try:
            body = _skipping(step) if self.skip else step
            last, pieces = ops.scan(body, first, steps, reverse, self.keeps_state)
        finally:
            r.shared.scans -= 1
        outputs = []
        for entry in wanted:
            name, kind, along = entry
            if entry not in collected:
                y = last[self.carried.index(name)]
            elif kind == "full":
                y = in_order(pieces[collected.index(entry)], along)
                y = along.joined(y, r.tensor(scope[name]).rank)
            else:
                y = pieces[collected.index(entry)]
                y = ops.pick(y, 0, 0 if reverse else y.shape[0] - 1)
            outputs.append(_like(scope[name], y))
        return outputs


def _skipping(step: Step) -> Step:
    """Wrap a scan's step to leave the states unchanged until an extra state counts down to 0."""

    def skipping(states: list[Value], slices: list[Value]) -> tuple[list[Value], Sequence[Value]]:
        *before, waiting = states
        after, pieces = step(before, slices)
        kept = [ops.where(waiting > 0, old, new) for old, new in zip(before, after, strict=True)]
        return [*kept, ops.maximum(waiting - 1, 0)], pieces

    return skipping


@reads("tract_core_submodel", raw=True)
def submodel(r: Context, input: Terms, label: str) -> Term:
    return tuple(r.submodel(label, input))
