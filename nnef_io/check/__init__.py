"""Proves a conversion by running the ONNX model and the written NNEF file on the same inputs."""

from nnef_io.check.bisect import Recipe
from nnef_io.check.inputs.user import Samples
from nnef_io.check.report import CheckError, Divergence, Report, Row
from nnef_io.check.run import verify

__all__ = ["CheckError", "Divergence", "Recipe", "Report", "Row", "Samples", "verify"]
