"""Lists the keys of the protobuf fields that we read, under their names in onnx.proto.

A key is a field's number times eight, plus its wire type. A repeated number can be stored one
element at a time or packed, so it has two keys.
"""

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5


def _key(number: int, wire_type: int = _SIZED) -> int:
    return number << 3 | wire_type


class ModelProto:
    GRAPH = _key(7)
    OPSET_IMPORT = _key(8)
    METADATA_PROPS = _key(14)
    FUNCTIONS = _key(25)


class FunctionProto:
    NAME = _key(1)
    INPUT = _key(4)
    OUTPUT = _key(5)
    ATTRIBUTE = _key(6)
    NODE = _key(7)
    OPSET_IMPORT = _key(9)
    DOMAIN = _key(10)
    ATTRIBUTE_PROTO = _key(11)
    OVERLOAD = _key(13)


class GraphProto:
    NODE = _key(1)
    NAME = _key(2)
    INITIALIZER = _key(5)
    INPUT = _key(11)
    OUTPUT = _key(12)
    VALUE_INFO = _key(13)
    SPARSE_INITIALIZER = _key(15)


class NodeProto:
    INPUT = _key(1)
    OUTPUT = _key(2)
    NAME = _key(3)
    OP_TYPE = _key(4)
    ATTRIBUTE = _key(5)
    DOMAIN = _key(7)
    OVERLOAD = _key(8)


class AttributeProto:
    NAME = _key(1)
    F = _key(2, _FIXED32)
    I = _key(3, _VARINT)  # noqa: E741
    S = _key(4)
    T = _key(5)
    G = _key(6)
    FLOATS, PACKED_FLOATS = _key(7, _FIXED32), _key(7)
    INTS, PACKED_INTS = _key(8, _VARINT), _key(8)
    STRINGS = _key(9)
    TENSORS = _key(10)
    TYPE = _key(20, _VARINT)
    REF_ATTR_NAME = _key(21)
    SPARSE_TENSOR = _key(22)


class TensorProto:
    DIMS, PACKED_DIMS = _key(1, _VARINT), _key(1)
    DATA_TYPE = _key(2, _VARINT)
    FLOAT_DATA, PACKED_FLOAT_DATA = _key(4, _FIXED32), _key(4)
    INT32_DATA, PACKED_INT32_DATA = _key(5, _VARINT), _key(5)
    STRING_DATA = _key(6)
    INT64_DATA, PACKED_INT64_DATA = _key(7, _VARINT), _key(7)
    NAME = _key(8)
    RAW_DATA = _key(9)
    DOUBLE_DATA, PACKED_DOUBLE_DATA = _key(10, _FIXED64), _key(10)
    UINT64_DATA, PACKED_UINT64_DATA = _key(11, _VARINT), _key(11)
    EXTERNAL_DATA = _key(13)
    DATA_LOCATION = _key(14, _VARINT)


class SparseTensorProto:
    VALUES = _key(1)
    INDICES = _key(2)
    DIMS, PACKED_DIMS = _key(3, _VARINT), _key(3)


class ValueInfoProto:
    NAME = _key(1)
    TYPE = _key(2)


class TypeProto:
    TENSOR_TYPE = _key(1)
    SEQUENCE_TYPE = _key(4)
    MAP_TYPE = _key(5)
    SPARSE_TENSOR_TYPE = _key(8)
    OPTIONAL_TYPE = _key(9)


class OptionalTypeProto:
    ELEM_TYPE = _key(1)


class TensorTypeProto:
    ELEM_TYPE = _key(1, _VARINT)
    SHAPE = _key(2)


class TensorShapeProto:
    DIM = _key(1)


class DimensionProto:
    DIM_VALUE = _key(1, _VARINT)
    DIM_PARAM = _key(2)


class StringStringEntryProto:
    KEY = _key(1)
    VALUE = _key(2)


class OperatorSetIdProto:
    DOMAIN = _key(1)
    VERSION = _key(2, _VARINT)
