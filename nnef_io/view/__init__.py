"""Shows a model in Netron."""

from nnef_io.view.server import Viewer

__all__ = ["Viewer"]
