"""The operations of the IR, with one file for each family.

Each class is an operation. A *primitive* has a shape rule (`infer`) and a numpy kernel
(`evaluate`), and may compute the elements of shape tensors symbolically (`propagate`, with
`symbolic.py`). A *composite* is built from other operations (`decompose`). The functions, such as
`ops.concat([x, y], axis=-1)`, adapt their operands and then add operations to the graph.

A *measured* size depends on data, and is a symbol that a `Measure` node defines. To *coerce* an
axis is to declare its size, which is then checked at run time. `conditions.py` derives the sizes at
which nodes can run, and `branches.py` uses that to make an untaken branch harmless. `streams.py`
has the operations that keep state between calls, and `state.py` makes that state explicit.
"""

from nnef_io.ops import blocks, qlinear  # noqa: F401 - importing registers their composites
from nnef_io.ops.activation import (
    Elu,
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    LogSoftmax,
    Mish,
    Silu,
    Softmax,
    Softplus,
    expm1,
    log1p,
    log_softmax,
    softmax,
)
from nnef_io.ops.arithmetic import (
    is_inf,
    reinterpret,
    remainder,
    round_half_away,
    round_to_format,
    shift,
)
from nnef_io.ops.control import Scan, scan
from nnef_io.ops.elementwise import (
    Binary,
    Cast,
    Select,
    Unary,
    binary,
    cast,
    ceil,
    clamp,
    cos,
    differ,
    equal,
    erf,
    exp,
    floor,
    full,
    highest,
    is_nan,
    like,
    log,
    lowest,
    maximum,
    minimum,
    recip,
    relu,
    round_even,
    sigmoid,
    sign,
    sin,
    sqrt,
    tanh,
    unary,
    where,
    widened,
)
from nnef_io.ops.indexing import (
    Gather,
    GatherElements,
    GatherND,
    ScatterElements,
    ScatterND,
    from_front,
    gather,
    gather_elements,
    gather_nd,
    scatter_elements,
    scatter_nd,
)
from nnef_io.ops.layout import (
    Broadcast,
    Coerce,
    Concat,
    Reshape,
    Reverse,
    Slice,
    Tile,
    Transpose,
    agree,
    broadcast_to,
    coerce,
    coerce_shape,
    concat,
    flatten,
    joint_shape,
    move_axis,
    narrow,
    on_axis,
    pick,
    reshape,
    reverse,
    slice_clamped,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    unsqueeze,
    with_rank,
)
from nnef_io.ops.linear import MatMul, contract, einsum, matmul
from nnef_io.ops.normalization import (
    BatchNorm,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    Lrn,
    RmsNorm,
    standardize,
)
from nnef_io.ops.padding import Pad, pad, pad_axis
from nnef_io.ops.quantized import Dequantize, IntegerConv, IntegerMatMul, Quantize
from nnef_io.ops.random import Random, multinomial
from nnef_io.ops.recurrent import Gru, Lstm, Rnn
from nnef_io.ops.reduction import ArgReduce, CumSum, Reduce, TopK, arg_reduce, cumsum, reduce, top_k
from nnef_io.ops.resize import Resize, scaled_extent
from nnef_io.ops.sampling import GridSample, corners, sample
from nnef_io.ops.search import non_max_suppression, non_zero, true_positions, unique
from nnef_io.ops.signal import Fft, WindowedFft, frames
from nnef_io.ops.sizes import (
    Iota,
    Measure,
    Require,
    iota,
    known_dims,
    measure,
    require,
    reshape_inferring,
    shape_of,
)
from nnef_io.ops.window import Conv, Deconv, Pool, Window, conv, deconv, patches, pool

__all__ = [
    "ArgReduce", "BatchNorm", "Binary", "Broadcast", "Cast", "Coerce", "Concat", "Conv", "CumSum",
    "Deconv", "Dequantize", "Elu", "Fft", "Gather", "GatherElements", "GatherND", "Gelu",
    "GridSample", "GroupNorm", "Gru", "HardSigmoid", "HardSwish", "InstanceNorm", "IntegerConv",
    "IntegerMatMul", "Iota", "LayerNorm", "LeakyRelu", "LogSoftmax", "Lrn", "Lstm", "MatMul",
    "Measure", "Mish", "Pad", "Pool", "Quantize", "Random", "Reduce", "Require", "Reshape",
    "Resize", "Reverse", "RmsNorm", "Rnn", "Scan", "ScatterElements", "ScatterND", "Select", "Silu",
    "Slice", "Softmax", "Softplus", "Tile", "TopK", "Transpose", "Unary", "Window", "WindowedFft",
    "agree", "arg_reduce", "binary", "broadcast_to", "cast", "ceil", "clamp", "coerce",
    "coerce_shape", "concat", "contract", "conv", "corners", "cos", "cumsum", "deconv", "differ",
    "einsum", "equal", "erf", "exp", "expm1", "flatten", "floor", "frames", "from_front", "full",
    "gather", "gather_elements", "gather_nd", "highest", "iota", "is_inf", "is_nan",
    "joint_shape", "known_dims", "like", "log", "log1p", "log_softmax", "lowest", "matmul",
    "maximum", "measure", "minimum", "move_axis", "multinomial", "narrow", "non_max_suppression",
    "non_zero", "on_axis", "pad", "pad_axis", "patches", "pick", "pool", "recip", "reduce",
    "reinterpret", "relu", "remainder", "require", "reshape", "reshape_inferring", "reverse",
    "round_even", "round_half_away", "round_to_format", "sample", "scaled_extent", "scan",
    "scatter_elements", "scatter_nd", "shape_of", "shift", "sigmoid", "sign", "sin",
    "slice_clamped", "softmax", "split", "sqrt", "squeeze", "stack", "standardize", "tanh", "tile",
    "top_k", "transpose", "true_positions", "unary", "unique", "unsqueeze", "where", "widened",
    "with_rank",
]  # fmt: skip
