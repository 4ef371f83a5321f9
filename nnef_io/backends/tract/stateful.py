"""Writes the stateful operations of a loaded model back as the ones that tract has."""

from __future__ import annotations

from nnef_io.backends.tract.operations import native
from nnef_io.backends.tract.stages import FINISH, rule
from nnef_io.errors import UnsupportedError
from nnef_io.ir.graph import Value
from nnef_io.ir.rules import Outcome, Site
from nnef_io.ir.types import type_name
from nnef_io.ops.streams import Cache, Delay, StreamPad


@rule(FINISH, "native-delay", Delay)
def delay(site: Site[Delay], x: Value) -> Outcome:
    """Use tract's own delay, which keeps the delayed frames in the model's state."""
    op = site.op
    attributes = {"axis": op.axis, "delay": op.delay, "overlap": op.overlap}
    return native("tract_pulse_delay", [x], [site.result], **attributes)


@rule(FINISH, "native-stream-pad", StreamPad)
def stream_pad(site: Site[StreamPad], x: Value) -> Outcome:
    """Use tract's own padding of a stream, which counts the frames in the model's state."""
    op = site.op
    return native(
        "tract_pulse_pulse_pad",
        [x],
        [site.result],
        axis=op.axis,
        before=op.before,
        after=op.after,
        begin_input=op.begin,
        end_input=op.end,
        border="replicated" if op.value is None else "constant",
        value=op.value or 0.0,
        overlap=op.overlap,
    )


@rule(FINISH, "native-cache", Cache)
def cache(site: Site[Cache], x: Value) -> Outcome:
    """Use tract's own cache, which keeps the earlier keys or values in the model's state."""
    op = site.op
    if op.window is not None:
        raise UnsupportedError(
            "A cache with a sliding window cannot be written anew.",
            "pack the file with no other option, which keeps its text",
        )
    return native(
        "tract_transformers_dyn_kv_cache",
        [x],
        [site.result],
        name=op.name,
        axis=op.axis,
        datum_type=type_name(x.dtype),
        past_sequence_shape=x.type.with_extent(op.axis, op.past).shape,
        input_sequence_shape=x.shape,
    )
