"""The opsets that can be written, and the ones that operators need."""

from __future__ import annotations

from typing import Any

from nnef_io.advice import Message, Option
from nnef_io.errors import UnsupportedError, UsageError

OPSETS = range(17, 24)
DEFAULT = 21
LAST_WITH_RANDOM = 21
"""onnxruntime has no random operators in later opsets."""

# The rules themselves check the opset for all other operators that came after 17.
_SINCE = {
    "BitwiseAnd": 18, "BitwiseNot": 18, "BitwiseOr": 18, "BitwiseXor": 18, "RMSNormalization": 23,
}  # fmt: skip


def check_opset(opset: object) -> None:
    if opset is not None and (not isinstance(opset, int) or opset not in OPSETS):
        allowed = f" must be a number from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}"
        raise UsageError(Message(Option("opset"), allowed))


def oldest_opset(operator: str, attributes: dict[str, Any]) -> int:
    """Return the first opset that has an operator with these attributes."""
    if attributes.get("reduction") in ("min", "max"):
        return 18
    return _SINCE.get(operator, OPSETS[0])


def too_old(operator: str, needed: int) -> UnsupportedError:
    reason = f"It needs a form of {operator} that came with opset {needed}."
    return UnsupportedError(reason, Option("opset", needed))
