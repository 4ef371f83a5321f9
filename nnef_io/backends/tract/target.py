"""Assembles the tract target: the rules of each stage, the printer and the file's header."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from nnef_io.advice import SIZE, Message, Option
from nnef_io.backends.nnef import fragments
from nnef_io.backends.nnef.document import DocumentState
from nnef_io.backends.nnef.names import plain
from nnef_io.backends.nnef.printer import Printer
from nnef_io.backends.nnef.target import NnefTarget
from nnef_io.backends.packed import explicit_blocks, gather_first
from nnef_io.backends.qlinear import in_integers
from nnef_io.backends.shared import empty_result
from nnef_io.backends.target import Stage
from nnef_io.backends.tract import (
    data_sizes,
    dtypes,
    dynamic_slices,
    expansions,
    narrow,
    native,
    output_names,
    quantized,
    recurrent,
    releases,
    stages,
    stateful,
    substitutes,
    weights,
)
from nnef_io.backends.tract.guards import allocations
from nnef_io.backends.tract.guards import sizes as size_guards
from nnef_io.backends.tract.guards import values as value_guards
from nnef_io.backends.tract.nan import rules as nan_rules
from nnef_io.backends.tract.operations import Native
from nnef_io.backends.tract.printer import FORMS, TractPrinter
from nnef_io.backends.tract.releases import Release
from nnef_io.backends.tract.speed import advice, batches, bounds, convolutions
from nnef_io.backends.tract.streaming import attention
from nnef_io.backends.tract.workarounds import (
    arithmetic,
    barriers,
    constants,
    dimensions,
    division,
    functions,
    loading,
    merging,
    old_releases,
    old_sizes,
    pulsed_scans,
    pulsing,
    scans,
    strides,
)
from nnef_io.ir.graph import Graph, with_bodies
from nnef_io.ir.namespace import Names
from nnef_io.ir.op import Op
from nnef_io.ir.report import RewriteReport
from nnef_io.ir.rules import Rule
from nnef_io.passes.constant_sizes import fold_constant_sizes
from nnef_io.syntax import properties, tree
from nnef_io.weights.blobs import Blob
from nnef_io.weights.tensors import DType

if TYPE_CHECKING:
    from nnef_io.backends.tract.streaming.stream import Stream

_REGISTRIES = "tract_onnx", "tract_pulse", "tract_transformers"  # besides tract_core
_RULE_MODULES = (
    attention,
    pulsing,
    narrow,
    weights,
    quantized,
    convolutions,
    dtypes,
    expansions,
    arithmetic,
    division,
    functions,
    nan_rules,
    recurrent,
    native,
    substitutes,
    old_releases,
    strides,
    scans,
    pulsed_scans,
    data_sizes,
    barriers,
    merging,
    constants,
    dimensions,
    dynamic_slices,
    old_sizes,
    loading,
    size_guards,
    value_guards,
    allocations,
    stateful,
)
"""Every module that defines rules. Within a stage, an earlier module's rules are tried first."""


@dataclass(frozen=True)
class Tract(NnefTarget):
    """The target that writes NNEF for tract.

    `release` is the oldest tract that must run the file, and `stream` the symbol to pulse it along.
    """

    name = "tract"
    release: Release | None = None
    stream: Stream | None = None

    def stages(self, report: RewriteReport) -> Sequence[Stage]:
        rules = self._rules()
        rules[stages.EXPAND][:0] = rules[stages.STREAM]
        transforms = self._transforms(report)
        return [
            replace(stage, rules=rules[stage], transforms=transforms.get(stage, ()))
            for stage in stages.STAGES
        ]

    def _rules(self) -> dict[Stage, list[Rule]]:
        """Return the rules that this file gets, by stage and in order of priority."""
        modules = list(_RULE_MODULES)
        if self.stream:
            from nnef_io.backends.tract.streaming import rules as stream_rules

            modules.append(stream_rules)
        rules: dict[Stage, list[Rule]] = {stage: [] for stage in stages.STAGES}
        rules[stages.PREPARE].append(in_integers)
        rules[stages.NARROW].append(gather_first)
        rules[stages.EXPAND].append(empty_result)
        for module in modules:
            for rule in stages.rules_of(module):
                if rule.is_for(self.release):
                    rules[rule.stage].append(rule)
        if self.flat:
            rules[stages.FINISH].append(fragments.inline)
        return rules

    def _transforms(self, report: RewriteReport) -> dict[Stage, list[Callable[[Graph], Graph]]]:
        """Return the whole-graph functions that run before the rules of each stage."""
        transforms: dict[Stage, list[Callable[[Graph], Graph]]] = {
            stages.PREPARE: [fold_constant_sizes],
            stages.GUARDS: [size_guards.with_checked_output],
            stages.NARROW: [explicit_blocks],
            stages.SIZES: [data_sizes.measure_definitions],
        }
        if stream := self.stream:
            from nnef_io.backends.tract.streaming.transforms import pulsable, with_pulsed_inputs

            transforms[stages.PREPARE] += partial(with_pulsed_inputs, stream), stream.lengthened
            transforms[stages.MERGE] = [partial(pulsable, stream, self.release, report)]
        else:
            transforms[stages.PREPARE].append(batches.scan_over_batch)
            transforms[stages.FINISH] = [partial(self._with_pulse_guard, report)]
        transforms.setdefault(stages.FINISH, []).append(output_names.with_named_outputs)
        return transforms

    def _with_pulse_guard(self, report: RewriteReport, graph: Graph) -> Graph:
        """Add a guard that keeps tract from pulsing the graph where the result would be wrong."""
        if report.blockers or all(x.type.is_fixed for x in graph.inputs):
            return graph
        from nnef_io.backends.tract.streaming.unpulsable import with_pulse_guard

        return with_pulse_guard(graph, self.release, lambda stream: replace(self, stream=stream))

    def prints(self, op: Op) -> bool:
        return type(op) in FORMS or isinstance(op, fragments.FragmentCall)

    def printer(self, document: DocumentState) -> Printer:
        return TractPrinter(document, release=self.release)

    def interface(self, graph: Graph, names: Names) -> list[tree.Identifier]:
        """Claim and return the identifiers of the inputs, then the outputs. A name may be both."""
        interface = [*graph.input_names, *graph.output_names]
        claimed = {name: names.claim(name) for name in dict.fromkeys(interface)}
        for name in graph.output_names:
            for prefix in output_names.reserved_prefixes(claimed[name]):
                if prefix not in names:
                    names.claim(prefix)
        return [tree.Identifier(claimed[name], extended=plain(name) != name) for name in interface]

    def interface_dtype(self, dtype: DType) -> DType:
        return dtype

    def extensions(self, document: DocumentState) -> list[tree.Extension]:
        """Return the file's `extension` lines: its registries, its symbols and their bounds."""
        nodes = [node for graph in with_bodies(document.graph) for node in graph.nodes]
        called = {node.op.name for node in nodes if isinstance(node.op, Native)}
        is_narrow = not called.isdisjoint(releases.NARROW_WEIGHT_CALLS)
        registries = [x for x in _REGISTRIES if any(name.startswith(f"{x}_") for name in called)]
        heading = releases.heading(self.release, is_narrow)
        if self.stream:
            from nnef_io.backends.tract.streaming.transforms import pulses_for

            heading += (str(pulses_for(self.stream, document)),)
            document.report.note(heading[-1])
        assertions = bounds.assertions(document, self.stream.name if self.stream else None)
        return [
            tree.Extension("tract_registry", "tract_core", heading),
            *(tree.Extension("tract_registry", name) for name in registries),
            *(tree.Extension("tract_symbol", name) for name in document.symbols.values()),
            *(tree.Extension("tract_symbol", name) for name in sorted(document.undefined_symbols)),
            *(tree.Extension("tract_assert", text) for text in assertions),
        ]

    def with_metadata(
        self, text: tree.Document, metadata: Mapping[str, str], earlier: tree.Document | None
    ) -> tuple[tree.Document, list[str]]:
        return properties.with_metadata(text, metadata, earlier)

    def finish(self, printer: Printer, text: tree.Document) -> list[tuple[str, Blob]]:
        """Report the tract release that the file needs, and the symbols worth fixing."""
        document = printer.document
        if not self.release and (oldest := releases.oldest_release(text)).minor > 21:
            needs = f"It needs tract {oldest} or later; for an older one, add its version, as in "
            document.report.note(Message(needs, Option("tract_version", "0.21"), "."))
        if not self.stream and (slow := advice.symbols_worth_fixing(document.model)):
            fixed = Option("symbols", dict.fromkeys(slow, SIZE))
            reason = "tract runs this model several times faster on images of one size"
            document.report.note(Message(f"{reason}: add ", fixed, "."))
        return []
