import struct

import numpy as np
import pytest

from nnef_io.container.dat import (
    encode_tensor,
    open_tensor,
    read_tensor,
    with_current_header,
    write_tensor,
)
from nnef_io.errors import NnefError
from nnef_io.weights.blobs import CHUNK, MemoryBlob
from nnef_io.weights.tensors import BlobWeight, InMemory, Recipe

DTYPES = ["?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">f4"]
TRACT = 0x5452


def dat(shape, bits, code, payload, vendor=0, flag=0, limits=None):
    extents = [*shape, *[0] * 8][:8]
    fields = len(payload), len(shape), *extents, bits, code, vendor, flag
    header = struct.pack("<4s11IHHI", b"\x4e\xef\x01\x00", *fields)
    header = header[:-4] + struct.pack("<2f", *limits) if limits else header
    return header.ljust(128, b"\0") + payload


def decode(data):
    weight = open_tensor(MemoryBlob(data), "w")
    array = weight.read()
    assert b"".join(weight.chunks()) == array.tobytes()
    assert (weight.dtype, weight.shape) == (array.dtype, array.shape)
    assert not array.flags.writeable
    return array


def encode(array):
    blob = encode_tensor(InMemory(array), "w")
    assert len(blob.read()) == blob.size
    return bytes(blob.read())


def unread(dtype, shape):
    return Recipe(lambda: pytest.fail("the weight was read"), [], np.dtype(dtype), shape)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (3, 7), (1,) * 8])
@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip(tmp_path, dtype, shape):
    array = np.random.default_rng(0).integers(-1, 2, shape).astype(dtype).T
    write_tensor(tmp_path / "w.dat", array)
    back = read_tensor(tmp_path / "w.dat")
    assert (back.dtype, back.shape) == (array.dtype.newbyteorder("="), array.shape)
    assert np.array_equal(back, array)


def test_layout():
    assert encode(np.array([[-2]], "i2")) == dat([1, 1], 16, 4, b"\xfe\xff")
    assert encode(np.array([7], "u1")) == dat([1], 8, 1, b"\x07")
    assert encode(np.array([1, 0, 0, 0, 0, 0, 0, 1, 1], bool)) == dat([9], 1, 5, b"\x81\x80")


def test_bools_are_packed_across_uneven_chunks():
    array = np.random.default_rng(0).random(CHUNK + 13) < 0.5

    class Uneven(InMemory):
        def chunks(self):
            return (part.tobytes() for part in np.split(array, [3, 4, 1001]))

    data = bytes(encode_tensor(Uneven(array), "w").read())
    assert data == encode(array)
    assert np.array_equal(decode(data), array)


def test_encoding_is_lazy():
    blob = encode_tensor(unread("f4", [1000, 1000]), "w")
    assert blob.size == 4_000_128
    assert open_tensor(blob, "w").shape == (1000, 1000)


def test_parts_of_an_encoded_tensor():
    array = np.arange(CHUNK // 2, dtype="f4")
    blob = encode_tensor(BlobWeight(MemoryBlob(array.tobytes()), array.dtype, array.shape), "w")
    assert blob.part(100, CHUNK + 50).part(1, CHUNK + 40).read() == blob.read()[101 : CHUNK + 141]
    assert np.array_equal(open_tensor(blob, "w").read(), array)


@pytest.mark.parametrize(
    ("dtype", "shape", "cause"),
    [("f4", [1] * 9, "rank 9"), ("f4", [2**30], "4 GiB"), ("?", [2**32], "4 GiB")]
    + [(dtype, [1], "type") for dtype in ("c8", "U3", "O")],
)
def test_unstorable_tensors_are_refused_by_name(dtype, shape, cause):
    with pytest.raises(NnefError, match=f"'fc/w'.*{cause}"):
        encode_tensor(unread(dtype, shape), "fc/w")


@pytest.mark.parametrize(
    ("data", "items"),
    [
        (dat([1], 8, 2, b"\xff"), [255]),
        (dat([1], 8, 3, b"\xff"), [-1]),
        (dat([1], 8, 1, b"\xff", flag=1), [-1]),
        (dat([3], 8, 5, b"\x00\x01\x07"), [False, True, True]),
        (dat([0], 1, 5, b""), []),
        (dat([1], 8, 1, b"\x09")[:128] + bytes(4) + b"\x09", [9]),
    ],
    ids=["quantized", "quantized-signed", "signed-flag", "byte-bools", "no-bits", "old-header"],
)
def test_other_writers(data, items):
    assert decode(data).tolist() == items


RARE = {
    "4 bits": (dat([3], 4, 2, b"\x1f\x50"), [1, 15, 5]),
    "4 bits with a sign": (dat([3], 4, 4, b"\x1f\x80"), [1, -1, -8]),
    "3 bits": (dat([3], 3, 1, bytes([0b001_110_01, 0b1_0000000])), [1, 6, 3]),
    "12 bits": (dat([2], 12, 3, b"\x34\x2f\xef"), [0x234, -2]),
    "24 bits": (dat([2], 24, 4, b"\x01\x02\x03\xfe\xff\xff"), [0x030201, -2]),
    "63 bits": (dat([1], 63, 1, b"\xff" * 7 + b"\xfe"), [2**63 - 1]),
    "linear": (dat([3], 8, 2, bytes([0, 51, 255]), limits=(-1, 4)), [-1, 0, 4]),
    "linear in 2 bits": (dat([4], 2, 2, bytes([0b00_01_10_11]), limits=(0, 6)), [0, 2, 4, 6]),
    "logarithmic": (dat([3], 8, 3, bytes([255, 254, 250]), limits=(0, 3)), [4, 2, 0.125]),
}


@pytest.mark.parametrize("case", RARE)
def test_narrow_items_and_ranges_are_read_and_stored_anew(case):
    data, items = RARE[case]
    assert decode(data).tolist() == items
    plain = with_current_header(MemoryBlob(data))
    assert decode(bytes(plain.read())).tolist() == items
    bits, _, parameters = struct.unpack_from("<IIQ", plain.read(), 44)
    assert (bits, parameters) == (8 * decode(data).itemsize, 0)


@pytest.mark.parametrize("code", [0x3040, 0x2040, 0x3080, 0x3081])
def test_block_quantized(code):
    values = np.random.default_rng(0).integers(0, 16, (32, 32)).astype("u1")
    scales = np.linspace(-2, 2, 32).astype("<f2")
    if code == 0x3040:
        rows = values[:, :16] | values[:, 16:] << 4
    elif code == 0x2040:
        rows = values[:, ::2] | values[:, 1::2] << 4
    else:
        rows = np.pad(values - np.uint8(8), [(0, 0), (2, 0)])
    payload = b"".join(d.tobytes() + row.tobytes() for d, row in zip(scales, rows, strict=True))
    array = decode(dat([16, 64], 2**32 - 1, code, payload, TRACT))
    assert np.array_equal(array, ((values - 8.0) * scales[:, None]).reshape(16, 64))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (dat([1], 8, 1, b"1")[:50], "truncated"),
        (dat([1], 8, 1, b"1") + b"2", "too long"),
        (dat([2], 8, 1, b"1"), "size"),
        (dat([2], 4, 0, b"1"), "4 bits"),
        (dat([1], 72, 4, bytes(9)), "72 bits"),
        (dat([1], 0, 1, b""), "0 bits"),
        (dat([1], 8, 2, b"1", limits=(1, -1)), "range"),
        (dat([1], 8, 3, b"1", limits=(-2, 2)), "sign"),
        (dat([0, *[2**31] * 4], 8, 1, b""), "too large"),
        (dat([1], 2**32 - 1, 0x1000, bytes(4), TRACT), "strings"),
        (dat([1], 64, 0, bytes(8), TRACT), "complex"),
        (dat([32, 1], 2**32 - 1, 0x3040, bytes(18), TRACT), "Q4_0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(data, cause):
    with pytest.raises(NnefError, match=f"'fc/w'.*{cause}"):
        open_tensor(MemoryBlob(data), "fc/w")


def test_a_missing_file(tmp_path):
    with pytest.raises(NnefError, match=r"nowhere\.dat"):
        read_tensor(tmp_path / "nowhere.dat")
