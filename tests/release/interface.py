"""Lists the public interface, one promise a line. As a script, it adds to `interface.txt`."""

import argparse
import dataclasses
import inspect
from pathlib import Path

import nnef_io
from tests.cli.conftest import COMMANDS

PINNED = Path(__file__).with_name("interface.txt")
# What the package's own layers need of a public class.
INTERNAL = {
    "Builder": {"add", "inline", "input", "new_symbol", "region", "trace"},
    "Expr": {"atom"},
    "Model": {"graph", "members", "options", "reads", "source"},
}


def _function(name, function):
    yield name
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if p.kind is p.KEYWORD_ONLY else position
        yield f"{name}({place}: {p.name})"
        if p.default is not p.empty:
            yield f"{name}({p.name}={p.default!r})"


def _calls(name, function):
    """With each number of the optional parameters, so that one more at the end is no break."""
    parameters = list(inspect.signature(function).parameters.values())
    for count in range(len(parameters) + 1):
        if all(p.default is not p.empty for p in parameters[count:]):
            yield f"{name}({', '.join(p.name for p in parameters[:count])})"


def members(kind):
    """The attributes of a class, with those that it inherits from a class that is not public."""
    bases = [x for x in kind.__mro__[1:] if x.__name__ == "OpenedModel"]
    return {key: member for x in (*bases, kind) for key, member in vars(x).items()}


def _class(name, kind):
    yield from (f"{name} is {x.__name__}" for x in kind.__mro__ if x.__name__ in nnef_io.__all__)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    yield from (f"{name}.{field.name}" for field in fields if name != "Value")
    for key, member in members(kind).items():
        if key.startswith("_") or key in INTERNAL.get(name, ()):
            continue
        if inspect.isfunction(member):
            yield from _function(f"{name}.{key}", member)
        elif isinstance(member, property):
            yield f"{name}.{key}"


def _flags(name, parser):
    for action in parser._actions:
        yield from (f"{name} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from _flags(f"{name} {command}", inner)


def interface():
    lines = []
    for name in nnef_io.__all__:
        if inspect.isclass(thing := getattr(nnef_io, name)):
            lines += _class(name, thing)
        elif callable(thing):
            lines += _function(name, thing)
    for name in nnef_io.ops.__all__:
        if inspect.isfunction(thing := getattr(nnef_io.ops, name)):
            lines += _calls(f"ops.{name}", thing)
        else:
            lines += [f"ops.{name}"]
    for name, module in COMMANDS.items():
        lines += _flags(name, module.build_parser())
    attributes = ["Model.name", "Model.notes", "Model.report", "Viewer.url"]
    return [*lines, *attributes, *_function("Viewer", nnef_io.Viewer)]


def pinned():
    return PINNED.read_text("utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_bytes("".join(f"{x}\n" for x in sorted({*pinned(), *interface()})).encode())
