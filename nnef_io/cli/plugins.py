"""Imports the Python files that `--plugin` names, so that their lowerings are registered."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from nnef_io.errors import FileError, UnsupportedError
from nnef_io.frontends.onnx.registry import LOWERINGS, Lowering
from nnef_io.weights.blobs import reading


def load_plugins(paths: Sequence[str]) -> None:
    """Run each plugin file as a module. Raises `FileError` if one fails or registers nothing."""
    for number, path in enumerate(paths):
        with reading(path) as file:
            code = file.read()
        module = ModuleType(f"nnef_io_plugin_{number}")
        module.__file__ = str(Path(path).absolute())
        sys.modules[module.__name__] = module  # dataclasses look their module up
        before = _user_lowerings()
        try:
            with redirect_stdout(sys.stderr):  # stdout may have to hold nothing but JSON
                exec(compile(code, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise FileError(f"the plugin failed: {_described(error, path)}") from None
        if not (added := _user_lowerings() - before):
            raise FileError(f"{path}: the plugin registers no operator with @nnef_io.lowers")
        for lowering in added:
            lowering.function = _reporting(lowering.function, path)


def _user_lowerings() -> set[Lowering]:
    return {x for versions in LOWERINGS.values() for x in versions if not x.is_built_in}


def _reporting(function: Callable[..., Any], path: str) -> Callable[..., Any]:
    """Wrap a plugin's function so that an exception refuses the node and names the faulty line."""

    @wraps(function)
    def lowering(*inputs: Any, **attributes: Any) -> Any:
        try:
            with redirect_stdout(sys.stderr):
                return function(*inputs, **attributes)
        except Exception as error:
            if type(error).__module__.startswith("nnef_io."):
                raise
            raise UnsupportedError(f"Its lowering failed: {_described(error, path)}") from None

    return lowering


def _described(error: BaseException, path: str) -> str:
    lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == path]
    place = f"{path}, line {lines[-1]}" if lines else path
    return f"{place}: {type(error).__name__}: {error}"
