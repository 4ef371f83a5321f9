"""The options of a check. This module is cheap to import, unlike the check itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnef_io.advice import Message, Option
from nnef_io.errors import UsageError

if TYPE_CHECKING:
    from nnef_io.check.inputs.user import Samples


@dataclass(frozen=True)
class CheckOptions:
    """The options of a check, named as the keywords of `verify`, `convert` and `Model.save`."""

    samples: Samples | None = None
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        timeout = self.timeout
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise UsageError(f"timeout must be a number of seconds above 0, not {timeout!r}")
        limit = self.max_error
        if limit is not None and not (isinstance(limit, Real) and limit >= 0):
            raise UsageError(Message(Option("max_error"), f" must be 0 or more, not {limit!r}"))

    @classmethod
    def given(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Pick the keywords that are options, leaving out those that are None."""
        names = (field.name for field in fields(cls))
        return {name: keywords[name] for name in names if keywords.get(name) is not None}

    @classmethod
    def requested(cls, keywords: Mapping[str, Any]) -> CheckOptions | None:
        """Return the options among the keywords of `convert` or `save`, or None without `check`."""
        given = cls.given(keywords)
        if given and not keywords["check"]:
            option = Option(next(iter(given)))
            raise UsageError(Message(option, " belongs to the check; add ", Option("check", True)))
        return cls(**given) if keywords["check"] else None

    def reads(self) -> list[Path]:
        """Return the files of the samples, which no output may replace."""
        samples = self.samples if isinstance(self.samples, list | tuple) else [self.samples]
        return [Path(sample) for sample in samples if isinstance(sample, str | PathLike)]
