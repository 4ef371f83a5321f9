"""Summarizes a model's inputs, outputs, operations and weights, and which consumers accept it."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from nnef_io.api import compatibility
from nnef_io.api.model import Model
from nnef_io.backends.tract.releases import oldest_release
from nnef_io.ir import dims
from nnef_io.ir.types import TensorType
from nnef_io.model.weights import format_and_size
from nnef_io.syntax.walk import calls


@dataclass(frozen=True)
class Share:
    """Counts the stored tensors, elements and bytes of one dtype or block-quantized format."""

    tensors: int
    items: int
    bytes: int


@dataclass(frozen=True)
class Summary:
    """The description of a model that `summarize` returns and `nnef-io info` prints.

    `operations` counts the calls in the graph's body, without expanding fragments. `refusals` maps
    "tract" and "khronos" to the reason why that consumer rejects the model, or to None. `caveats`
    maps them to the reason why the model was not tried in that consumer, or to None. `oldest_tract`
    is the first release of tract that can run the model, if tract accepts it.
    """

    name: str
    dialect: str
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType | None]
    symbols: list[str]
    operations: dict[str, int]
    parameters: dict[str, Share]
    registries: list[str]
    refusals: dict[str, str | None]
    caveats: dict[str, str | None] = field(default_factory=dict)
    oldest_tract: str | None = None

    def as_json(self) -> dict[str, Any]:
        """Return the fields as a dict that `json` can write. Symbolic dimensions become strings."""
        record = vars(self) | {
            "inputs": {name: type_as_json(type) for name, type in self.inputs.items()},
            "outputs": {name: type_as_json(type) for name, type in self.outputs.items()},
            "parameters": {name: asdict(share) for name, share in self.parameters.items()},
        }
        del record["refusals"]
        verdicts = self.refusals.items()
        return record | {name: {"ok": why is None, "reason": why} for name, why in verdicts}


def summarize(model: Model, *, from_text: bool = False) -> Summary:
    """Describe a model. Unless `from_text`, try to load a small one in each installed consumer."""
    source, inputs = model.source, model.inputs
    written = calls(statement.value for statement in model.document.graph.body)
    operations = Counter(call.name for call in written)
    symbols = (dims.symbols_of([size]) for type in inputs.values() for size in type.shape)
    parameters: dict[str, Share] = {}
    for weight in source.weights.values():
        name, size = format_and_size(weight.storage)
        old = parameters.get(name, Share(0, 0, 0))
        parameters[name] = Share(old.tensors + 1, old.items + weight.size, old.bytes + size)
    verdicts = {
        name: compatibility.verdict(model, name, from_text) for name in ("tract", "khronos")
    }
    return Summary(
        model.name,
        model.dialect,
        inputs,
        model.outputs,
        list(dict.fromkeys(name for found in symbols for name in sorted(s.name for s in found))),
        dict(operations.most_common()),
        parameters,
        sorted(source.registries),
        {name: verdict.refusal for name, verdict in verdicts.items()},
        {name: verdict.caveat for name, verdict in verdicts.items()},
        None if verdicts["tract"].refusal else str(oldest_release(model.document)),
    )


def type_as_json(type: TensorType | None) -> dict[str, Any] | None:
    if type is None:
        return None
    shape = [size if isinstance(size, int) else str(size) for size in type.shape]
    return {"dtype": type.dtype.name, "shape": shape}
