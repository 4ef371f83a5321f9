"""Finds out how a model fails, and whether another model fails in the same way."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal, NamedTuple

from nnef_io.check.bisect import write_variant
from nnef_io.check.options import CheckOptions
from nnef_io.check.report import CheckError, Report
from nnef_io.check.run import prove
from nnef_io.errors import ConversionError, LimitError, NnefError
from nnef_io.frontends.onnx.importer import import_model
from nnef_io.frontends.onnx.source import open_source
from nnef_io.model.options import WriteOptions
from nnef_io.model.write import Conversion

if TYPE_CHECKING:
    from nnef_io.frontends.onnx.source import OnnxSource

FailureKind = Literal["refused", "crashes the converter", "cannot run", "differs", "unchecked"]

_LEAST_SIMILARITY = 0.8


class Failure(NamedTuple):
    """How a model fails. `node` and `operator` name the node at fault, if one is known."""

    kind: FailureKind
    message: str
    node: str | None = None
    operator: str | None = None

    @property
    def needs_check(self) -> bool:
        """Whether the failure shows only when the converted file is run."""
        return self.kind not in ("refused", "crashes the converter")

    def is_like(self, other: Failure) -> bool:
        """Return whether two failures are alike. Any two wrong answers count as alike."""
        if self.kind != other.kind:
            return False
        if self.kind == "differs":  # Which node is blamed depends on what the optimizer merges.
            return True
        matcher = SequenceMatcher(None, _words(self.message), _words(other.message))
        return self.operator == other.operator and matcher.ratio() >= _LEAST_SIMILARITY


def _words(message: str) -> list[str]:
    """Return the words of a message, without quoted names, lists and numbers."""
    plain = re.sub(r"""(?<!\w)('[^']*'|"[^"]*")|\[[^][]*\]|\([^()]*\)""", " ", message)
    return re.findall(r"(?<!\S)[A-Za-z]{2,}(?=[\s,.:;]|$)", plain)


@dataclass(frozen=True)
class Settings:
    """The options under which a model fails."""

    writing: WriteOptions
    checking: CheckOptions
    optimize: bool = True
    skip: tuple[str, ...] = ()
    inputs: Sequence[str] = ()
    symbols: Mapping[str, int] = field(default_factory=dict)
    input_nodes: Sequence[str] = ()
    output_nodes: Sequence[str] = ()

    def for_parts(self) -> Settings:
        """Drop the options that name the model's tensors, which do not apply to a part of it."""
        checking = replace(self.checking, samples=None)
        return Settings(replace(self.writing, keep_weights=()), checking, self.optimize, self.skip)


def failures_of(source: OnnxSource, settings: Settings, check: bool = True) -> list[Failure]:
    """Convert a model and check it. Return a failure for each refused node, or the check's own.

    The list is empty if all is well. Bad options and unreadable files raise `NnefError`.
    """
    opened = open_source(source)
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, "model.nnef.tar")
        try:
            graph, metadata, _ = import_model(
                opened,
                settings.inputs,
                settings.symbols,
                settings.input_nodes,
                settings.output_nodes,
            )
            conversion = Conversion(
                graph, settings.writing, opened.name, metadata, settings.optimize, settings.skip
            )
            # Starting from the optimized graph saves the check a search for a pass to blame.
            conversion = replace(conversion, graph=conversion.optimized, optimize=False)
            write_variant(conversion, path)
        except (ConversionError, LimitError) as error:
            return _refusals(error, opened.name)
        except (NnefError, MemoryError):
            raise
        except Exception as error:  # A bug of the converter is worth a report too.
            return [Failure("crashes the converter", f"{type(error).__name__}: {error}")]
        try:
            if check:
                prove(source, path, settings.checking, conversion)
        except CheckError as error:
            return [_failed_check(error.report)]
    return []


def _refusals(error: NnefError, source: str) -> list[Failure]:
    if isinstance(error, ConversionError) and error.blockers:
        return [
            Failure("refused", x.reason, x.node, x.operator.partition(", inside")[0])
            for x in error.blockers
        ]
    return [Failure("refused", str(error).removeprefix(f"{source}: ").partition("\n")[0])]


def _failed_check(report: Report) -> Failure:
    first_line = report.explanation.partition("\n")[0]
    if report.run_error:
        return Failure("cannot run", f"{report.judge} cannot run the file: {report.run_error}")
    if blamed := report.divergence:
        return Failure("differs", first_line, blamed.node, blamed.operator)
    return Failure("differs" if report.shows_fault else "unchecked", first_line)
