"""Parses input specs, which use tract's syntax: `1,T,i64`, `2*N,_,float32`, `i64=16000`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnef_io.advice import Message, Option
from nnef_io.errors import UsageError
from nnef_io.ir import dims
from nnef_io.ir.dims import Dim
from nnef_io.ir.types import DTYPES, I64, type_name
from nnef_io.weights.tensors import Array, DType

Specs = Mapping[str, str] | Sequence[str] | str
"""Specs by input name, or as on the command line: `[name:]spec`, in the inputs' order."""

_TYPES = {
    **DTYPES,
    **{dtype.name: dtype for dtype in DTYPES.values()},
    **{"tdim": I64, "float": DTYPES["f32"], "double": DTYPES["f64"], "half": DTYPES["f16"]},
}
_LOOKS_LIKE_TYPE = re.compile(r"(b?f|[iu]|q[iu]|b?float|u?int|complex)\d+|string|str|long|int")
_TOKEN = re.compile(r"\s*(?:([0-9]+)|([^\W\d][\w.]*)|(//|[-+*/()]))\s*")
_LONGEST = 200
_MOST_TERMS = 16  # a product of sums has exponentially many terms
_EXAMPLE = "a spec is sizes and an optional type, such as 1,T,i64"


class Spec(NamedTuple):
    """The user's shape and dtype for an input, where None keeps what the model declares.

    If there are `values`, they turn the input into a constant.
    """

    text: str
    shape: list[Dim | None]
    dtype: DType | None
    values: list[str] | None

    @property
    def option(self) -> str:
        return _option(self.text)

    def pinned(self, dtype: DType, shape: Sequence[Dim]) -> Array:
        assert self.values is not None
        if len(self.values) != dims.product(shape):
            raise UsageError(self.option + f": {len(self.values)} values do not fill {list(shape)}")
        words = {"true": 1, "false": 0}
        try:
            read = float if dtype.kind == "f" else int
            numbers = [read(words.get(word.strip().lower(), word)) for word in self.values]
            with np.errstate(over="raise"):
                array = np.array(numbers).astype(dtype)
            if dtype.kind != "f" and array.tolist() != numbers:
                raise ValueError
        except (ValueError, ArithmeticError):
            raise UsageError(self.option + f": the values are not {type_name(dtype)}") from None
        return array.reshape(np.array(shape, int))


def assign(specs: Specs | None, ordered: Sequence[str], also: Sequence[str]) -> dict[str, Spec]:
    """Parse the specs by input name. Unnamed ones go to `ordered` in turn, and never to `also`."""
    known = [*ordered, *also]
    if isinstance(specs, Mapping):
        pairs = [(name, text) for name, text in specs.items()]
    else:
        texts = [specs] if isinstance(specs, str) else list(specs or ())
        pairs = [_named(text, known) for text in texts]
    for name, text in pairs:
        if not isinstance(text, str):
            raise UsageError(f"the spec of {name!r} must be a string; {_EXAMPLE}")
    free = [name for name in ordered if name not in dict(pairs)]
    assigned: dict[str, Spec] = {}
    for name, text in pairs:
        if not name and not free:
            raise UsageError(
                _option(text) + f": there are more specs than inputs, which are {[*ordered]}"
            )
        _check_is_single(text, [name, *free] if name else free)
        name = name or free.pop(0)
        if name not in known:
            raise UsageError(f"the model has no input {name!r}; its inputs are {list(ordered)}")
        if name in assigned:
            raise UsageError(f"the input {name!r} has two specs")
        assigned[name] = parse_spec(text)
    return assigned


def parse_spec(text: str) -> Spec:
    head, pins, values = text.partition("=")
    words = [word.strip() for word in head.split(",")] if head.strip() else []
    dtype = _TYPES.get(words[-1].lower()) if words else None
    shape = [_dimension(word, text) for word in (words[:-1] if dtype else words)]
    return Spec(text, shape, dtype, values.split(",") if pins else None)


def _option(*texts: str) -> str:
    return Message(Option("inputs", list(texts)))


def _named(text: str, known: Sequence[str]) -> tuple[str, str]:
    """Split `name:spec`. The name may contain colons, as TensorFlow's do."""
    name = max((name for name in known if text.startswith(f"{name}:")), key=len, default="")
    return (name, text[len(name) + 1 :]) if name else text.rpartition(":")[::2]


def _check_is_single(text: str, names: Sequence[str]) -> None:
    """Refuse a text that holds several specs, and suggest the separate ones that were meant."""
    groups: list[list[str]] = [[]]
    for word in text.partition("=")[0].replace(";", ",").split(","):
        dtype = _TYPES.get(word.strip().lower())
        groups[-1].append(type_name(dtype) if dtype else word.strip())
        if dtype:
            groups.append([])
    specs = [",".join(group) for group in groups if group]
    if len(specs) > 1:
        prefixes = [f"{name}:" for name in names] + [""] * len(specs)
        meant = _option(*(p + s for p, s in zip(prefixes, specs, strict=False)))
        raise UsageError(_option(text) + ": each input needs a spec of its own; try: " + meant)


def _dimension(word: str, text: str) -> Dim | None:
    if word in ("_", "?", "-1"):
        return None
    if re.fullmatch(r"\d+x\w+", word):
        fixed = _option(re.sub(r"(?<=\d)x(?=\w)", ",", text))
        raise UsageError(_option(text) + ": commas separate the sizes; try: " + fixed)
    if _LOOKS_LIKE_TYPE.fullmatch(word.lower()):
        raise UsageError(
            _option(text) + f": the type comes last, and is one of {', '.join(DTYPES)}"
        )
    tokens = [match[match.lastindex or 0] for match in _TOKEN.finditer(word)][::-1]
    try:
        if len(word) > _LONGEST or _TOKEN.sub("", word):
            raise ValueError
        size = _sum(tokens)
        if tokens or (isinstance(size, int) and not 0 <= size < 2**31):
            raise ValueError
    except (ValueError, IndexError):
        raise UsageError(_option(text) + f": {word!r} is not a size; {_EXAMPLE}") from None
    return size


def _sum(tokens: list[str]) -> Dim:
    total = _product(tokens)
    while tokens and tokens[-1] in "+-":
        total = total + (1 if tokens.pop() == "+" else -1) * _product(tokens)
    return total


def _product(tokens: list[str]) -> Dim:
    total = _factor(tokens)
    while tokens and tokens[-1] in ("*", "/", "//"):
        operator, factor = tokens.pop(), _factor(tokens)
        if operator == "*":
            total = total * factor
        elif isinstance(factor, int) and factor > 0:
            total = total // factor
        else:
            raise ValueError
        if len(dims.terms(total)) > _MOST_TERMS:
            raise ValueError
    return total


def _factor(tokens: list[str]) -> Dim:
    token = tokens.pop()
    if token == "(":
        inner = _sum(tokens)
        if tokens.pop() != ")":
            raise ValueError
        return inner
    if token[0] in "+-*/)":
        raise ValueError
    return int(token) if token[0] in "0123456789" else dims.symbol(token)
