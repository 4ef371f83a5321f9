"""Weights stay lazy, stream in bounded pieces, and are stored once."""

import tracemalloc

import numpy as np
import pytest

from nnef_io import ops
from nnef_io.ir.types import F32, I32
from nnef_io.passes import optimize
from nnef_io.weights import tensors
from nnef_io.weights.blobs import CHUNK, Blob, MemoryBlob
from nnef_io.weights.tensors import BlobWeight, Elementwise, InMemory, Recipe
from tests.passes.support import N, build, kinds, optimized, stored_bytes


class Filled(Blob):
    """One repeated byte. `reads` gathers the size of every read."""

    def __init__(self, byte, size, reads):
        self.byte, self.size, self.reads = byte, size, reads

    def read(self):
        self.reads.append(self.size)
        return bytes([self.byte]) * self.size

    def part(self, offset, size):
        return Filled(self.byte, size, self.reads)


def large(m, reads, byte=60):
    return m.b.constant(BlobWeight(Filled(byte, 4 * 4096 * 4096, reads), F32, (4096, 4096)))


@pytest.mark.parametrize("block", [1, 5, 24, 1000])
@pytest.mark.parametrize("other", [(3, 4, 6), (1, 4, 1), (3, 1, 6), (1, 1, 1)])
def test_blocks_give_the_whole(block, other, monkeypatch):
    monkeypatch.setattr(tensors, "_BLOCK", block)
    random = np.random.default_rng(0)
    x, y = random.random((3, 4, 6), F32), random.random(other, F32)
    stored = BlobWeight(MemoryBlob(x.astype("<f4").tobytes()), F32, (72,)).reshaped(x.shape)
    inner = Elementwise(np.subtract, [InMemory(y), stored], F32, x.shape)
    outer = Elementwise(np.negative, [inner.reshaped((8, 9))], F32, (8, 9))
    want = (x - y).reshape(-1)
    assert outer.streams
    assert b"".join(outer.chunks()) == want.astype("<f4").tobytes()
    np.testing.assert_array_equal(outer.read().reshape(-1), want)
    for start, stop in [(0, 72), (7, 8), (13, 50), (71, 72), (5, 5)]:
        np.testing.assert_array_equal(outer.items(start, stop), want[start:stop])


def test_a_large_operand_that_cannot_stream_is_computed_once():
    calls = []
    source = Recipe(lambda: calls.append(1) or np.ones(CHUNK), [], F32, (CHUNK,))
    assert sum(map(len, Elementwise(np.negative, [source], F32, (CHUNK,)).chunks())) == 4 * CHUNK
    assert calls == [1]


def test_a_scaled_weight_is_read_only_when_written_and_then_in_pieces():
    reads = []
    graph = optimize(build(lambda m: ops.matmul(m.x(N, 2, 4096), large(m, reads)) * m.w(4096)))
    assert (kinds(graph), reads) == ("matmul", [])
    tracemalloc.start()
    written = sum(map(len, graph.nodes[0].inputs[1].data.chunks()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert written == sum(reads) == 64 << 20
    assert peak < 8 * CHUNK


def test_a_large_weight_is_not_transposed_in_memory():
    graph = build(lambda m: ops.matmul(m.x(N, 4096), ops.transpose(large(m, []), (1, 0))))
    (node,) = optimize(graph).nodes
    assert node.op == ops.MatMul(transpose_b=True)
    assert isinstance(node.inputs[1].data, BlobWeight)


def test_weights_that_differ_are_only_sampled():
    reads = []
    optimize(build(lambda m: [m.x(4096) + large(m, reads, byte) for byte in (60, 61, 62)]))
    assert 0 < sum(reads) < 1000


def test_equal_weights_are_stored_once_whatever_their_shape():
    def model(m):
        items = np.arange(200)
        return [m.x(1) + m.b.constant(items.reshape(s), F32) for s in (200, 200, (2, 100))]

    graph = build(model)
    assert stored_bytes(optimized(graph)) == 800
    assert stored_bytes(optimized(graph, ["dedupe"])) == 2400


@pytest.mark.parametrize("position", [0, 50, 100, 199])
@pytest.mark.parametrize("number", [1.0, -0.0])
def test_weights_that_differ_in_one_item_are_both_kept(position, number):
    other = np.zeros(200, F32)
    other[position] = number
    graph = build(lambda m: [m.x(1) + m.b.constant(w, F32) for w in (np.zeros(200), other)])
    assert stored_bytes(optimized(graph)) == 1600


def test_equal_bytes_of_another_type_are_both_kept():
    graph = build(lambda m: [m.x(1, dtype=t) + m.b.constant(np.zeros(99), t) for t in (F32, I32)])
    assert stored_bytes(optimized(graph)) == 792
