"""The order in which a graph is legalized for tract, and the decorators that give a rule its stage.

Within a stage, rules are tried in the order of the modules that `target.py` lists, and then in the
order in which they are defined. An analysis does not know the nodes that its own stage makes, so a
rule that needs one belongs to a later stage than the rules that make the nodes it must see.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from nnef_io.backends.target import Stage
from nnef_io.backends.tract.releases import Release, may_write
from nnef_io.ir.rules import Outcome, Root, Rule

STAGES: list[Stage] = []


def _next(name: str, reason: str) -> Stage:
    """Append a stage to `STAGES`, and return it."""
    STAGES.append(Stage(name, reason))
    return STAGES[-1]


PREPARE = _next(
    "prepare",
    "Fold constant sizes and expand QLinear operations. With `--stream`, open the composites and "
    "short loops that tract cannot pulse, so that the next stage sees their parts.",
)
BANDS = _next(
    "bands",
    "Recognize banded attention and framing by their index arithmetic, while that is still as the "
    "model wrote it.",
)
STREAM = _next(
    "stream",
    "With `--stream`, rewrite operations along the streamed axis. This can add scans, so it "
    "precedes `select`. Its rules run again in `expand`, for the nodes made in between.",
)
NAN = _next(
    "nan",
    "Keep NaN from becoming an ordinary number. It follows values through the model's own "
    "operations, before later stages add clamps that mean to drop NaN.",
)
GUARDS = _next(
    "guards",
    "Check the indices, divisors and sizes that could abort tract. It sees the model's own "
    "operations: those that later stages add are safe by construction.",
)
WEIGHTS = _next(
    "weights",
    "Match matmuls and gathers with packed or f16 weights, before those weights are expanded.",
)
NARROW = _next(
    "narrow",
    "Keep f16 and quantized layers in f32 from one to the next. This needs whole composites, so "
    "it precedes `select`.",
)
SELECT = _next(
    "select",
    "Choose native operations, turn the other composites into fragments, and put scans into a "
    "form that tract loads. Only primitives are left afterwards.",
)
RECURRENCES = _next(
    "recurrences",
    "Make scans carry their state from pulse to pulse. It must see every scan of `select` in its "
    "final form.",
)
EXPAND = _next(
    "expand",
    "Replace the dtypes, attributes and kernels that tract lacks or gets wrong. Each rule looks "
    "at one node, and the nodes that it makes are legalized in turn.",
)
ANALYZE = _next(
    "analyze",
    "Apply the workarounds that depend on a value's producers or users, which `expand` has now "
    "settled.",
)
SIZES = _next(
    "sizes",
    "Compute data-dependent sizes as tensors, and restate the dimensions that tract would derive "
    "differently. Every earlier stage can introduce sizes.",
)
BARRIERS = _next(
    "barriers",
    "Hide tensors from tract's optimizer, and make nodes wait for the sizes that they name. It "
    "must see the size arithmetic of `sizes`.",
)
MERGE = _next(
    "merge",
    "Check that the finished graph can be pulsed. "
    "Then merge equal nodes, which every earlier stage can have made.",
)
FINISH = _next(
    "finish",
    "Write the forms that no other rule may simplify, such as the nodes that name the outputs. "
    "Refuse deep scans, and inline fragments last, so that `--flat` changes no value.",
)


@dataclass(frozen=True)
class StagedRule(Rule):
    """A rule of the tract back end, which knows its stage and the releases that get it."""

    stage: Stage

    def is_for(self, release: Release | None) -> bool:
        """Say whether a file for this release gets the rule. None means that none was named."""
        return True


@dataclass(frozen=True)
class _OperationRule(StagedRule):
    """A rule for the releases that have `operation` if `is_native`, or else for the others."""

    operation: str
    is_native: bool

    def is_for(self, release: Release | None) -> bool:
        return may_write(self.operation, release) == self.is_native


RuleDecorator = Callable[[Callable[..., Outcome]], Rule]


def rule(stage: Stage, name: str, *roots: Root, needs: tuple[Root, ...] = ()) -> RuleDecorator:
    """Make a function a rule of this stage, for every release of tract."""
    return lambda function: StagedRule(name, roots, function, stage, needs=needs)


def native_form(stage: Stage, name: str, *roots: Root, calls: str) -> RuleDecorator:
    """Make a function a rule for the releases that have the operation which it `calls`."""
    return lambda function: _OperationRule(name, roots, function, stage, calls, True)


def substitute(stage: Stage, name: str, *roots: Root, of: str) -> RuleDecorator:
    """Make a function a rule for the releases that lack the operation named by `of`."""
    return lambda function: _OperationRule(name, roots, function, stage, of, False)


def rules_of(module: ModuleType) -> list[StagedRule]:
    """Return the rules that a module defines, in the order of their definitions."""
    return [x for x in vars(module).values() if isinstance(x, StagedRule)]
