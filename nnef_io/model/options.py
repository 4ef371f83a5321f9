"""Defines the options for writing a model, and the comment that records them in graph.nnef."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from nnef_io.advice import Message, Option, either
from nnef_io.errors import FileError, UsageError
from nnef_io.passes.storage import FORMATS

if TYPE_CHECKING:
    from nnef_io.backends.nnef.target import NnefTarget
    from nnef_io.frontends.nnef.source import Source

_RECORD = "nnef_io options: "  # stored files hold this, followed by a JSON object


@dataclass(frozen=True)
class WriteOptions:
    """The options for writing NNEF. Each is a keyword of `convert` and `Model.save`, and a flag.

    To add an option, add its field here and pass it on in `consumer`. Keywords and flags are
    matched to the fields by name, and a file records every field that is not at its default. Files
    store the names of the fields, so those can never change.
    """

    target: str = "tract"
    tract_version: str | None = None
    stream: str | None = None
    weights: str | None = None
    keep_weights: tuple[str, ...] = ()
    quantization: str = "compute"
    flat: bool = False
    extended_identifiers: bool = False
    allow_narrowing: bool = False

    def __post_init__(self) -> None:
        if self.target not in ("tract", "khronos"):
            raise UsageError(f"the target must be 'tract' or 'khronos', not {self.target!r}")
        if self.quantization not in ("compute", "annotate"):
            raise UsageError(
                Message(
                    Option("quantization"),
                    f" is 'compute' or 'annotate', not {self.quantization!r}",
                )
            )
        if self.weights not in (None, *FORMATS):
            raise UsageError(
                Message(
                    Option("weights"), f" must be one of {', '.join(FORMATS)}, not {self.weights!r}"
                )
            )
        if self.keep_weights and self.weights is None:
            raise UsageError(Message(Option("keep_weights"), " needs ", Option("weights")))
        if not isinstance(self.stream, str | None):
            raise UsageError(
                Message(
                    Option("stream"), f" takes the name of a symbolic size, not {self.stream!r}"
                )
            )
        if self.target == "tract":
            self._check_for_tract()
        else:
            self._check_for_khronos()

    def _check_for_tract(self) -> None:
        if self.quantization == "annotate":
            raise UsageError(
                Message(
                    Option("quantization", "annotate"),
                    " is for Khronos; add ",
                    Option("target", "khronos"),
                )
            )
        if self.tract_version is not None:
            from nnef_io.backends.tract.releases import release_named

            release_named(self.tract_version)

    def _check_for_khronos(self) -> None:
        if self.extended_identifiers:
            raise UsageError("extended identifiers are tract's, and not part of Khronos NNEF")
        if self.tract_version is not None:
            raise UsageError(
                Message(Option("tract_version"), " is for the target 'tract', not 'khronos'")
            )
        if self.stream is not None:
            raise UsageError(Message(Option("stream"), " is for the target 'tract', not 'khronos'"))
        if self.weights == "f16":
            raise UsageError(
                "Khronos's executor aborts on weights in f16; use "
                + either(Option("weights", "q4_0"), Option("target", "tract"))
            )

    @classmethod
    def given(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `keywords` that name a field of this class and are not None."""
        names = (field.name for field in fields(cls))
        return {name: keywords[name] for name in names if keywords.get(name) is not None}

    @classmethod
    def of(cls, given: Mapping[str, Any], earlier: WriteOptions | None = None) -> WriteOptions:
        """Build options from the `given` ones, taking the rest from `earlier` or the defaults.

        An option that only one target has selects that target. If the target differs from the
        earlier one, only `weights` and `keep_weights` are inherited.
        """
        chosen = {"target": _implied_target(given, earlier or cls()), **given}
        if chosen.get("stream") is False:
            chosen["stream"] = None
        if "keep_weights" in chosen:
            chosen["keep_weights"] = _patterns(chosen["keep_weights"])
        if earlier is None or (earlier.weights == "f16" and chosen["target"] == "khronos"):
            inherited = {}
        elif earlier.target == chosen["target"]:
            inherited = earlier._changed()
        else:
            inherited = {"weights": earlier.weights, "keep_weights": earlier.keep_weights}
        return cls(**({"flat": chosen["target"] == "khronos"} | inherited | chosen))

    @classmethod
    def recorded(cls, source: Source, dialect: str) -> WriteOptions:
        """Return the options that a stored model was written with, as far as its files show."""
        comments = (text.strip() for text in source.document.comments)
        record = next((text for text in comments if text.startswith(_RECORD)), None)
        try:
            if record is None:
                return cls.of(_options_of_older_file(source, dialect))
            known = cls.given(json.loads(record.removeprefix(_RECORD)))
            return cls.of(known) if known.get("target") == dialect else cls.of({"target": dialect})
        except (ValueError, AttributeError, RecursionError, UsageError) as error:
            raise FileError(
                f"{source.name}: the options at the top of graph.nnef are damaged: {error};"
                " correct that comment, or delete it"
            ) from None

    def comments(self) -> tuple[str, ...]:
        """Return the comment that records these options, unless they are all the defaults."""
        if not (changed := self._changed()):
            return ()
        return (_RECORD + json.dumps({"target": self.target, **changed}, default=str),)

    def _changed(self) -> dict[str, Any]:
        defaults = vars(WriteOptions.of({"target": self.target}))
        return {name: value for name, value in vars(self).items() if value != defaults[name]}

    def consumer(self) -> NnefTarget:
        """Return the back end for these options. Only the chosen one is imported."""
        if self.target == "khronos":
            from nnef_io.backends.khronos.target import Khronos

            annotates = self.quantization == "annotate"
            return Khronos(self.flat, annotates=annotates, allow_narrowing=self.allow_narrowing)
        from nnef_io.backends.tract.releases import release_named
        from nnef_io.backends.tract.target import Tract

        release = None if self.tract_version is None else release_named(self.tract_version)
        if self.stream is None:
            return Tract(self.flat, self.extended_identifiers, release=release)
        from nnef_io.backends.tract.streaming.stream import Stream

        stream = Stream(self.stream)
        return Tract(self.flat, self.extended_identifiers, release=release, stream=stream)


def as_names(given: Sequence[str] | None) -> list[str]:
    """Return an argument that may be None, one name or several names as a list."""
    return [given] if isinstance(given, str) else list(given or ())


def _patterns(given: object) -> tuple[str, ...]:
    """Validate `keep_weights` and return its patterns as a tuple, without empty ones."""
    patterns = [given] if isinstance(given, str) else given
    if not isinstance(patterns, list | tuple) or not all(isinstance(x, str) for x in patterns):
        raise UsageError(
            Message(Option("keep_weights"), f" takes patterns of names, not {given!r}")
        )
    return tuple(filter(None, patterns))


def _implied_target(given: Mapping[str, Any], earlier: WriteOptions) -> str:
    if "tract_version" in given or given.get("stream"):
        return "tract"
    return "khronos" if given.get("quantization") == "annotate" else earlier.target


def _options_of_older_file(source: Source, dialect: str) -> dict[str, Any]:
    """Infer the options of a file that does not record them, from its comments and graph.quant."""
    options: dict[str, Any] = {"target": dialect}
    if dialect == "khronos":
        if source.is_quantized:
            options["quantization"] = "annotate"
        return options
    from nnef_io.backends.tract.releases import stated_release
    from nnef_io.backends.tract.streaming.pulses import stated_pulses

    if release := stated_release(source.document):
        options["tract_version"] = str(release)
    if pulses := stated_pulses(source.document):
        options["stream"] = source.originals.symbols.get(pulses.symbol, pulses.symbol)
    return options
