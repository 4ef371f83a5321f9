"""Pulses a file in tract, and holds the stream to onnxruntime's answer for the whole signal."""

import numpy as np

import nnef_io
from nnef_io.backends.tract.streaming.pulses import stated_pulses
from tests.consumers import assert_agree, in_child, in_onnxruntime
from tests.frontends.onnx.support import samples_for


def _on_one_state(path, calls, pulse, symbol):
    import tract

    model, properties = tract.nnef().load(path), {}
    if pulse:
        model.transform(tract.Pulse(pulse, symbol=symbol))
        for key in "delay", "output_axes":
            properties[key] = model.property(f"pulse.{key}").to_numpy().tolist()
    state = model.into_runnable().spawn_state()
    return [[y.to_numpy() for y in state.run(inputs)] for inputs in calls], properties


def on_one_state(path, samples):
    """The outputs for each sample, all from one state of tract's."""
    calls = [list(sample.values()) for sample in samples]
    return in_child(_on_one_state, str(path), calls, None, None)[0]


def assert_pulses(source, path, sample, pulse, symbol="T"):
    """Returns the delay of each output. The last quarter of the pulses, or so, is held back."""
    axes = {
        x.name: axis
        for x in source.graph.input
        for axis, n in enumerate(x.type.tensor_type.shape.dim)
        if n.dim_param == symbol
    }
    count = next(sample[name].shape[axis] for name, axis in axes.items()) // pulse
    parts = [np.split(x, count, axes[k]) if k in axes else [x] * count for k, x in sample.items()]
    calls = [list(map(np.ascontiguousarray, inputs)) for inputs in zip(*parts, strict=True)]
    results, properties = in_child(_on_one_state, str(path), calls[: count * 3 // 4], pulse, symbol)
    (expected,) = in_onnxruntime(source, [sample])
    outputs = zip(*results, strict=True), expected, *properties.values()
    for pieces, whole, delay, axis in zip(*outputs, strict=True):
        frames = np.moveaxis(np.concatenate(pieces, axis), axis, 0)[delay:]
        whole = np.moveaxis(whole, axis, 0)
        assert len(whole) <= 3 * len(frames) <= 3 * len(whole)
        assert_agree([[frames]], [[whole[: len(frames)]]])
    return properties["delay"]


def signal(source, length):
    return samples_for(source, [{"N": 2, "T": length}])[0]


def assert_streams(source, path, **options):
    """With `stream`, the file is right whole, and at the pulses that it states."""
    pulses = stated_pulses(nnef_io.convert(source, path, stream="T", **options).document)
    samples = [signal(source, max(pulses.shortest * 30, 60) + more) for more in (0, 1, 5)]
    assert_agree(on_one_state(path, samples), in_onnxruntime(source, samples))
    for pulse in pulses.shortest, pulses.shortest + 2 * pulses.multiple:
        assert_pulses(source, path, signal(source, pulse * max(30, 150 // pulse)), pulse)
