"""Convert ONNX models to NNEF and back, for tract and for strict Khronos consumers."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would double the cost of importing this package
if TYPE_CHECKING:
    from nnef_io import ops as ops
    from nnef_io.api.convert import convert as convert
    from nnef_io.api.format import format_file as format_file
    from nnef_io.api.load import load_nnef as load_nnef
    from nnef_io.api.model import Model as Model
    from nnef_io.api.save import save_nnef as save_nnef
    from nnef_io.api.summary import Summary as Summary
    from nnef_io.api.summary import summarize as summarize
    from nnef_io.check.report import CheckError as CheckError
    from nnef_io.check.report import Report as Report
    from nnef_io.check.run import verify as verify
    from nnef_io.container.dat import read_tensor as read_tensor
    from nnef_io.container.dat import write_tensor as write_tensor
    from nnef_io.errors import Blocker as Blocker
    from nnef_io.errors import ConversionError as ConversionError
    from nnef_io.errors import FileError as FileError
    from nnef_io.errors import GraphError as GraphError
    from nnef_io.errors import LimitError as LimitError
    from nnef_io.errors import NnefError as NnefError
    from nnef_io.errors import ParseError as ParseError
    from nnef_io.errors import PrecisionWarning as PrecisionWarning
    from nnef_io.errors import RunError as RunError
    from nnef_io.errors import ShapeError as ShapeError
    from nnef_io.errors import UnsupportedError as UnsupportedError
    from nnef_io.errors import UsageError as UsageError
    from nnef_io.frontends.onnx.registry import lowers as lowers
    from nnef_io.frontends.onnx.shape_inference import annotate_shapes as annotate_shapes
    from nnef_io.frontends.onnx.shape_inference import infer_shapes as infer_shapes
    from nnef_io.ir.builder import Builder as Builder
    from nnef_io.ir.dims import Dim as Dim
    from nnef_io.ir.dims import Expr as Expr
    from nnef_io.ir.graph import Value as Value
    from nnef_io.ir.types import TensorType as TensorType
    from nnef_io.syntax.parser import parse_nnef as parse_nnef
    from nnef_io.syntax.parser import parse_quant as parse_quant
    from nnef_io.syntax.printer import format_nnef as format_nnef
    from nnef_io.syntax.printer import format_quant as format_quant
    from nnef_io.syntax.tree import Document as Document
    from nnef_io.view import Viewer as Viewer

__version__ = "0.3.0"

# Each name is imported on first use, so that a program pays only for what it needs.
_HOMES = {
    "Blocker": "errors",
    "Builder": "ir.builder",
    "CheckError": "check.report",
    "ConversionError": "errors",
    "Dim": "ir.dims",
    "Document": "syntax.tree",
    "Expr": "ir.dims",
    "FileError": "errors",
    "GraphError": "errors",
    "LimitError": "errors",
    "Model": "api.model",
    "NnefError": "errors",
    "ParseError": "errors",
    "PrecisionWarning": "errors",
    "Report": "check.report",
    "RunError": "errors",
    "ShapeError": "errors",
    "Summary": "api.summary",
    "TensorType": "ir.types",
    "UnsupportedError": "errors",
    "UsageError": "errors",
    "Value": "ir.graph",
    "Viewer": "view",
    "annotate_shapes": "frontends.onnx.shape_inference",
    "convert": "api.convert",
    "format_file": "api.format",
    "format_nnef": "syntax.printer",
    "format_quant": "syntax.printer",
    "infer_shapes": "frontends.onnx.shape_inference",
    "load_nnef": "api.load",
    "lowers": "frontends.onnx.registry",
    "parse_nnef": "syntax.parser",
    "parse_quant": "syntax.parser",
    "read_tensor": "container.dat",
    "save_nnef": "api.save",
    "summarize": "api.summary",
    "verify": "check.run",
    "write_tensor": "container.dat",
}
__all__ = [*_HOMES, "ops"]


def __getattr__(name: str) -> object:
    if name == "ops":
        return import_module("nnef_io.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'nnef_io' has no attribute {name!r}")
    return getattr(import_module(f"nnef_io.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
