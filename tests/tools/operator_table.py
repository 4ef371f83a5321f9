"""Writes docs/operators.md from the table of lowerings and from trial conversions."""

import textwrap
import warnings
from collections import defaultdict
from pathlib import Path

import onnx

import nnef_io
from nnef_io.frontends.onnx import registry
from tests.frontends.onnx.examples import EXACT, RANDOM
from tests.frontends.onnx.operators import operator_tests
from tests.frontends.onnx.support import model

PATH = Path(__file__).parents[2] / "docs" / "operators.md"
HEAD = """\
# Operators

`python -m tests.tools.operator_table` writes this file.

Opsets 6 to {} of the default domain are read, and up to {} of `ai.onnx.ml`. An operator that has
changed in a later opset is refused. *How* gives the opsets from which each lowering applies.

The last columns count the trials that convert for each [target](targets.md): ONNX's own tests of
the operator, or one graph where it has none. Sizes, axes and the like are constants in them. A
trial that leaves no input does not convert for Khronos, whose graphs need one.
"""
EARLY = """\
## Early operators

ONNX has dropped these experimental operators of opsets 1 to 9, but onnxruntime still runs them, and
they are lowered for both targets:
{}.
"""
ONNXRUNTIME = """\
## com.microsoft

These operators of onnxruntime's optimizer, quantizers and model builder are lowered for both
targets, and so is its SimplifiedLayerNormalization. They compute what its CPU provider does.

{}

- GroupQueryAttention takes a cache that grows or has a fixed capacity, and rows that are padded on
  the right. The cache is a plain `concat` if the model computes `seqlens_k` from the sizes, which
  proves that no row is padded. If that comes from a mask, each row is written at its own length,
  and tract's `transformers_detect_all` does not find the cache. Quantized and sliding caches and
  `query_seqlens` are refused.
- The other attention operators refuse a buffer that past and present share, `do_rotary`, and masks
  that only a GPU takes.
- A QLinear operator is computed in floats, so a result at a tie between two levels can be the
  other.
- Layouts for one machine, such as NCHWc, and loops such as BeamSearch are refused, with how to
  export the model without them.
"""


def _trials():
    trials = defaultdict(list)
    for name, (source, _, _) in operator_tests().items():
        if len(source.graph.node) == 1 and "_expanded" not in name:
            trials[source.graph.node[0].op_type].append((source, {}))
    for operator, text in (EXACT | RANDOM).items():
        trials.setdefault(operator, [(model(text), {"N": 2})])
    return trials


def _converts(source, symbols, target):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nnef_io.convert(source, target=target, symbols=symbols)
    except nnef_io.ConversionError:
        return False
    return True


def _row(key, trials):
    if built_in := [x for x in registry.LOWERINGS.get(key, ()) if x.is_built_in]:
        how = ", ".join(str(since) for since in sorted(x.since for x in built_in))
        how = "lowered" if how == "1" else f"lowered: {how}"
    else:
        return f"| {key[1]} | refused. {registry.refusal(*key, 1)} | | |"
    counts = [sum(_converts(*trial, to) for trial in trials) for to in ("tract", "khronos")]
    cells = [f"{count} of {len(trials)}" if trials else "" for count in counts]
    return f"| {key[1]} | {how} | {' | '.join(cells)} |"


def _is_early(lowering):
    return lowering.function.__module__.endswith(".early")


def table():
    registry.load_built_ins()
    schemas, trials = {(x.domain, x.name) for x in onnx.defs.get_all_schemas()}, _trials()
    lines = [HEAD.format(*registry.NEWEST.values())]
    for domain in registry.NEWEST:
        lines += [f"## {domain or 'ai.onnx'}\n", "| Operator | How | tract | khronos |"]
        lines.append("|---|---|---|---|")
        keys = sorted(key for key in schemas if key[0] == domain)
        lines += [*(_row(key, trials[key[1]]) for key in keys), ""]
    early = (key for key, found in registry.LOWERINGS.items() if _is_early(found[0]))
    lines.append(EARLY.format(", ".join(sorted(name for _, name in early))))
    names = sorted(name for domain, name in registry.LOWERINGS if domain == registry.MICROSOFT)
    return "\n".join([*lines, ONNXRUNTIME.format(textwrap.fill(", ".join(names) + ".", 100))])


if __name__ == "__main__":
    PATH.write_bytes(table().encode())
