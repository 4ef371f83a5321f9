"""Runs a model in a consumer that lives in a child process."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from nnef_io.check import consumers
from nnef_io.errors import NnefError
from nnef_io.weights.tensors import Array

_LONGEST_MESSAGE = 600


class ConsumerError(NnefError):
    """A consumer cannot load a model or run it, or has died."""


class Child:
    """One model in one consumer. After a crash the next run starts it again."""

    def __init__(self, consumer: str, *arguments: object) -> None:
        self._opening = (sys.path, consumer, arguments)
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        self._start()

    def run(self, inputs: Mapping[str, Array]) -> list[Any]:
        if self._process is None:
            self._start()
        return self._ask(dict(inputs))

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None
        with suppress(OSError):  # a request may still be in the pipe's buffer
            self._resources.close()

    def _start(self) -> None:
        self._said = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command, pipe = [sys.executable, consumers.__file__], subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._said)
        self._process = self._resources.enter_context(process)
        try:
            self._ask(self._opening)
        except BaseException:
            self.close()
            raise

    def _ask(self, request: object) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            self._said.seek(0)
            result, error = None, f"it died with status {status}. "
            error += self._said.read(_LONGEST_MESSAGE).decode(errors="replace")
            self.close()
        if error is not None:
            raise ConsumerError(_brief(error))
        return result


def _brief(message: str) -> str:
    """One line, without backtraces and the places in a consumer's own source."""
    message = re.split(r"(?i)stack backtrace|note: run with", message)[0]
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^\n]*?\) ", "", message)
    line = " ".join(message.split()).rstrip(".")
    half = _LONGEST_MESSAGE // 2
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:half]} ... {line[-half:]}"
