"""Writes docs/ops.md from the signatures and docstrings of the public names of `nnef_io.ops`."""

import inspect
from collections import defaultdict
from functools import partial
from pathlib import Path

from nnef_io import ops

PATH = Path(__file__).parents[2] / "docs" / "ops.md"
HEAD = """\
# nnef_io.ops

These are the operations from which you build [a custom operator](python.md#custom-operators).
`python -m tests.tools.ops_reference` writes this page from their docstrings.

```text
y = ops.softmax(x, axes=[-1])       # a function takes values, and returns values
y = b.apply(ops.LeakyRelu(0.1), x)  # a class takes attributes, and the builder applies it to values
```

Prefer the function where both exist. It accepts negative axes and makes its operands fit, while a
class takes them as they are. `Value` is a tensor of the graph. `Dim` is a dimension: an integer, or
an expression in symbols. `Operand` is a `Value`, a number or a `Dim`.
"""
# The heading for each module of `nnef_io.ops`, in the order of the page.
FAMILIES = {
    "elementwise": "Element-wise operations",
    "arithmetic": "Rounding, remainders and bits",
    "activation": "Activations",
    "layout": "Layout",
    "padding": "Padding",
    "sizes": "Shapes and sizes",
    "indexing": "Indexing",
    "reduction": "Reductions",
    "search": "Searching",
    "linear": "Matrix multiplication",
    "window": "Convolution and pooling",
    "normalization": "Normalization",
    "recurrent": "Recurrent layers",
    "resize": "Resizing",
    "sampling": "Sampling at coordinates",
    "signal": "Signals",
    "quantized": "Quantization",
    "random": "Random numbers",
    "control": "Loops",
}


def summary(name):
    """Return the first paragraph of a name's own docstring, or "" if nobody wrote one."""
    docstring = getattr(ops, name).__doc__ or ""
    # Python gives a dataclass its signature as a docstring, and a partial that of `partial`.
    if docstring.startswith(f"{name}(") or docstring == partial.__doc__:
        return ""
    return " ".join(docstring.split("\n\n")[0].split())


def _signature(name):
    thing = getattr(ops, name)
    signature, parameters = inspect.signature(thing), []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(x[0] == "*" for x in parameters):
            parameters.append("*")
        star = "*" if parameter.kind is parameter.VAR_POSITIONAL else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        parameters.append(f"{star}{parameter.name}: {parameter.annotation}{default}")
    result = "" if inspect.isclass(thing) else f" -> {signature.return_annotation}"
    return f"{name}({', '.join(parameters)}){result}"


def _family(name):
    thing = getattr(ops, name)
    defined = thing.func if isinstance(thing, partial) else thing
    return FAMILIES[defined.__module__.removeprefix("nnef_io.ops.")]


def page():
    entries = defaultdict(list)
    for name in sorted(ops.__all__, key=lambda name: (name[0].isupper(), name)):
        entries[_family(name)].append(f"- `{_signature(name)}`\\\n  {summary(name)}\n")
    sections = [f"## {family}\n\n{''.join(entries[family])}" for family in FAMILIES.values()]
    return "\n".join([HEAD, *sections])


if __name__ == "__main__":
    PATH.write_bytes(page().encode())
