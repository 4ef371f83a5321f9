"""Runs a model in a consumer that lives in a child process, where it can safely crash or hang."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from nnef_io.check import consumers
from nnef_io.errors import NnefError
from nnef_io.weights.tensors import Array

TIMEOUT = 120.0
"""The seconds that a consumer may take by default, to load a model and for each run."""

_LONGEST_MESSAGE = 600


class ConsumerError(NnefError):
    """A consumer cannot load a model, or cannot run it."""


class CrashError(ConsumerError):
    """A consumer has killed its process, as it would kill an application."""


class HangError(ConsumerError):
    """A consumer has run out of time."""


class ChildProcess:
    """A process in which one consumer has loaded one model. After a crash, `run` restarts it."""

    def __init__(self, consumer: str, *arguments: object, timeout: float = TIMEOUT) -> None:
        self._opening, self._timeout = (sys.path, consumer, arguments, timeout), timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        self.load_seconds = 0.0
        self.run_seconds: list[float] = []
        self._start()

    def run(self, inputs: Mapping[str, Array]) -> list[Any]:
        if self._process is None:
            self._start()
        results, seconds = self._ask(dict(inputs), "running")
        self.run_seconds.append(seconds)
        return results

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None
        with suppress(OSError):  # A request may still be in the pipe's buffer.
            self._resources.close()

    def _start(self) -> None:
        self._stderr = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command, pipe = [sys.executable, consumers.__file__], subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._stderr)
        self._process = self._resources.enter_context(process)
        try:
            _, self.load_seconds = self._ask(self._opening, "loading")
        except BaseException:
            self.close()
            raise

    def _ask(self, request: object, doing: str) -> tuple[Any, float]:
        """Send a request, and return its result and the seconds that the consumer took."""
        process, start = self._process, time.monotonic()
        assert process and process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            result, seconds, error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            self._stderr.seek(0)
            said = self._stderr.read(_LONGEST_MESSAGE).decode(errors="replace")
            self.close()
            if time.monotonic() - start >= self._timeout and status == 1:
                limit = f"the timeout of {self._timeout:g} s"
                raise HangError(f"it hung while {doing}, and was stopped at {limit}") from None
            raise CrashError(_brief(f"it died with status {status}. {said}")) from None
        if error is not None:
            raise ConsumerError(_brief(error))
        return result, seconds


def _brief(message: str) -> str:
    """Shorten a consumer's error to one line, without backtraces or places in its source."""
    message = re.split(r"(?i)stack backtrace|note: run with", message)[0]
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ [^\n]*?\) ", "", message)
    line = " ".join(message.split()).rstrip(".")
    half = _LONGEST_MESSAGE // 2
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:half]} ... {line[-half:]}"
