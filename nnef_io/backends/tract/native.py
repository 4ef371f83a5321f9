"""Chooses how a composite is written: as tract's own operation, as a fragment, or inline.

tract's operation is used where it is correct and faster. SiLU and exact GELU stay fragments,
because tract fuses those, and older releases can read them too.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnef_io import ops
from nnef_io.backends.nnef.fragments import call_of
from nnef_io.backends.tract.operations import native
from nnef_io.backends.tract.stages import SELECT, native_form, rule
from nnef_io.backends.tract.workarounds.constants import varying
from nnef_io.ir import dims
from nnef_io.ir.composite import Composite
from nnef_io.ir.dims import Dim
from nnef_io.ir.graph import Nested, Value
from nnef_io.ir.op import Op
from nnef_io.ir.rules import Declined, Outcome, Site
from nnef_io.ir.types import F32, F64

_ONLY_F32 = Declined("tract has it only in f32")


@rule(SELECT, "native-softmax", ops.Softmax)
def softmax(site: Site[ops.Softmax], x: Value) -> Outcome:
    """Use tract's own softmax, which is faster along the last axis."""
    if x.dtype not in (F32, F64) or len(site.op.axes) > 1:
        return None
    if any(dim != 1 for dim in x.shape[site.op.axes[0] + 1 :]):
        return Declined("tract's softmax is several times slower on an inner axis")
    if x.dtype == F64 and not dims.at_least(x.shape[site.op.axes[0]], 1):
        return Declined("tract's softmax aborts on an empty axis in f64")
    return native("softmax", [x], [x], axes=site.op.axes)


@rule(SELECT, "native-fft", ops.Fft)
def fft(site: Site[ops.Fft], x: Value) -> Outcome:
    """Use tract's own Fourier transform, in at least f32."""
    wide = ops.widened(x)
    (y,) = native("tract_core_fft", [wide], [wide], axis=site.op.axis, inverse=site.op.inverse)
    return ops.cast(y, x.dtype)


@native_form(SELECT, "native-gelu", ops.Gelu(approximate=True), calls="tract_core_gelu_approx")
def gelu(site: Site[ops.Gelu], x: Value) -> Outcome:
    """Use tract's fused kernel for the tanh approximation of GELU, which is faster."""
    if x.dtype != F32:
        return _ONLY_F32
    return native("tract_core_gelu_approx", [x], [x], fast_impl=False)


@rule(SELECT, "native-hard-swish", ops.HardSwish)
def hard_swish(site: Site[ops.HardSwish], x: Value) -> Outcome:
    """Use tract's fused kernel for HardSwish, which is faster."""
    return native("tract_core_hard_swish", [x], [x]) if x.dtype == F32 else _ONLY_F32


@rule(SELECT, "native-leaky-relu", ops.LeakyRelu)
def leaky_relu(site: Site[ops.LeakyRelu], x: Value) -> Outcome:
    """Use tract's fused kernel for LeakyRelu, which is faster."""
    if x.dtype != F32:
        return _ONLY_F32
    return native("leaky_relu", [x], [x], alpha=float(site.op.alpha))


@native_form(SELECT, "native-rms-norm", ops.RmsNorm, calls="tract_core_rms_norm")
def rms_norm(site: Site[ops.RmsNorm], x: Value) -> Outcome:
    """Use tract's fused kernel for RMS normalization over the last axis, which is faster."""
    if x.dtype != F32:
        return _ONLY_F32
    if site.op.axis != x.rank - 1:
        return Declined("tract normalizes over one axis")
    return native("tract_core_rms_norm", [x], [x], axis=site.op.axis, eps=float(site.op.epsilon))


@native_form(SELECT, "native-resize", ops.Resize, calls="tract_core_resize")
def resize(site: Site[ops.Resize], x: Value) -> Outcome:
    """Use tract's own resize, which is faster, and correct where it only repeats elements."""
    op = site.op
    factors = tuple(
        _power_of_two_ratio(old, new) for old, new in zip(x.shape, op.sizes, strict=True)
    )
    repeats = op.mode == "nearest" and (op.coordinates, op.rounding) in (
        ("asymmetric", "floor"),
        ("half_pixel", "round_prefer_floor"),
        ("half_pixel", "round_prefer_ceil"),
    )
    given = all(scale in (0, factor) for scale, factor in zip(op.scales, factors, strict=True))
    if not repeats or not given or 0 in factors:
        return Declined("tract rounds as ONNX does only where it repeats each element")
    if x.dtype != F32:
        return _ONLY_F32
    options = {"scales": factors, "coord_transformer": "asymmetric"}
    return native("tract_core_resize", [x], [site.result], **options)


def _power_of_two_ratio(old: Dim, new: Dim) -> float:
    """Return `new / old` if that is a power of two from 1 to 128, and 0 otherwise."""
    return next((2.0**power for power in range(8) if old * 2**power == new), 0)


@rule(SELECT, "fragment", Composite)
def fragment(site: Site[Composite], *operands: Value) -> Outcome:
    """Write an operation as a fragment of simpler ones, or inline where tract needs that."""
    return as_fragment(site, site.op, operands)


def as_fragment(site: Site[Op], op: Composite, operands: Sequence[Value]) -> Outcome:
    """Return a call of the composite's fragment, or its steps inline where tract needs that.

    Steps are inlined for a scan over a constant, and for data-dependent sizes, since a fragment
    cannot name the tensor that gives such a size its value.
    """
    call = call_of(op, operands)
    loops = any(isinstance(node.op, Nested) for node in call.body.nodes)
    scans_constant = loops and site.original.inputs[0] not in site.analysis(varying)
    if scans_constant or op.symbols() or any(size.measured for size in call.symbols()):
        return op.decompose(*operands)
    return site.b.apply_all(call, *operands)
