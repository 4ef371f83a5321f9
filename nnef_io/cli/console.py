"""Provides what every command shares: safe output, exit statuses, logging and a progress bar."""

from __future__ import annotations

import argparse
import errno
import gc
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from nnef_io import __version__

TYPE_CHECKING = False  # `--help` is quicker without `typing`
if TYPE_CHECKING:
    from typing import NoReturn, TextIO

DONE, FAILED, WRONG_USAGE, INTERRUPTED, CLOSED_PIPE = 0, 1, 2, 130, 141

# Every control character but the line feed, and the marks that reorder or break a line.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
_BAR_DELAY = 0.5  # seconds of work before a progress bar appears


def printable(text: str) -> str:
    """Escape line breaks and control characters, so that a model's text cannot steer a terminal."""
    return _escaped(text).replace("\n", "\\n")


def _escaped(text: str) -> str:
    from nnef_io.advice import with_flags

    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), with_flags(text))


def say(text: str, stream: TextIO | None = None) -> None:
    """Print text, escaping control characters and any that the console cannot encode."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(_escaped(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_written(what: str, notes: Sequence[str] = ()) -> None:
    say(printable("wrote " + what))
    for note in notes:
        say(printable("note: " + note))


def say_json(record: object) -> None:
    import json

    print(json.dumps(_flagged(record), indent=2))


def _flagged(record: object) -> object:
    """Return a copy of a JSON value in which messages name flags instead of Python keywords."""
    from nnef_io.advice import with_flags

    if isinstance(record, dict):
        return {key: _flagged(value) for key, value in record.items()}
    if isinstance(record, list | tuple):
        return [_flagged(value) for value in record]
    return with_flags(record) if isinstance(record, str) else record


def complain(kind: str, text: str) -> None:
    """Print an error, a warning or a note to stderr."""
    colour = {"error": "31", "warning": "33"}.get(kind)
    if colour and _has_colour() and os.name != "nt":
        sys.stderr.write(f"\x1b[1;{colour}m{kind}:\x1b[0m ")
        say(text, sys.stderr)
    else:
        say(f"{kind}: " + text, sys.stderr)


def _has_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stderr.isatty() and not plain


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


class Parser(argparse.ArgumentParser):
    """An argument parser that prints examples verbatim, and reports wrong usage in two lines."""

    def __init__(self, prog: str, description: str = "", epilog: str = "", **_: object) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        complain("error", f"{printable(message)}\n  see: {self.prog} --help")
        sys.exit(WRONG_USAGE)

    def add_version(self) -> None:
        self.add_argument("--version", action="version", version=f"nnef_io {__version__}")

    def add_verbosity(self) -> None:
        group = self.add_mutually_exclusive_group()
        group.add_argument("-q", "--quiet", action="store_true", help="print only problems")
        group.add_argument(
            "-v", "--verbose", action="store_true", help="report each step in detail"
        )


def run(parser: Parser, argv: Sequence[str] | None) -> int:
    """Parse the arguments, run their command, and return its exit status without a traceback."""
    try:
        arguments = parser.parse_args(argv)
        if argv is None:  # the process is ours, and collections would only rescan the live graph
            gc.disable()
        status = _run_command(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        complain("error", "interrupted")
        return INTERRUPTED
    except OSError as error:
        is_closed_on_windows = os.name == "nt" and error.errno == errno.EINVAL
        is_closed_pipe = isinstance(error, BrokenPipeError) or is_closed_on_windows
        if not is_closed_pipe:
            complain("error", str(error))
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it on exit
        return CLOSED_PIPE if is_closed_pipe else FAILED


def _run_command(arguments: argparse.Namespace) -> int:
    from nnef_io.errors import NnefError, UsageError

    arguments.warnings = []
    try:
        with warnings.catch_warnings(), _logged(arguments.verbose), _stoppable():
            warnings.showwarning = lambda message, *_, **__: _warn(arguments, str(message))
            return int(arguments.command(arguments))
    except (NnefError, MemoryError) as error:
        text = error_text(error, arguments.verbose)
        complain("error", text)
        if getattr(arguments, "json", False):
            say_json(failure_as_json(error, text))
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED


def _warn(arguments: argparse.Namespace, message: str) -> None:
    if message not in arguments.warnings:  # The check opens and writes a model several times.
        arguments.warnings.append(message)
        complain("warning", message)


def error_text(error: Exception, verbose: bool) -> str:
    """Return the message for an `NnefError` or a `MemoryError`, with its advice."""
    from nnef_io.errors import NnefError

    text = str(error) if isinstance(error, NnefError) else "there is not enough memory"
    if verbose and isinstance(error, NnefError):
        text = error._in_full()
    if isinstance(error, NnefError) and error.advice:
        text += "\n  try: " + error.advice
    return text


def failure_as_json(error: Exception, text: str) -> dict[str, object]:
    report = getattr(error, "report", None)
    return {
        "ok": False,
        "error": text,
        "blockers": [vars(blocker) for blocker in getattr(error, "blockers", ())],
        "check": report and report.as_json(),
    }


@contextmanager
def _stoppable() -> Iterator[None]:
    """Treat SIGTERM, SIGHUP and SIGBREAK like Ctrl-C, so that unfinished output is removed."""
    import signal

    known = (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGBREAK"))
    numbers = [x for x in known if x and signal.getsignal(x) == signal.SIG_DFL]  # respects nohup

    def handle(handler: Callable[..., None] | signal.Handlers) -> None:
        with suppress(ValueError):  # only the main thread may set a handler
            for number in numbers:
                signal.signal(number, handler)

    def stop(*_: object) -> None:
        handle(signal.SIG_IGN)  # a closing terminal and its shell each send SIGHUP
        raise KeyboardInterrupt

    handle(stop)
    try:
        yield
    finally:
        handle(signal.SIG_DFL)


@contextmanager
def _logged(verbose: bool) -> Iterator[None]:
    if not verbose:
        yield
        return
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(printable(record.getMessage()), sys.stderr)

    logger, handler = logging.getLogger("nnef_io"), Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a callback `(bytes done, total)` that draws a bar once the work has taken a while.

    Yields None if `quiet` is set or stderr is not a terminal.
    """
    if quiet or not sys.stderr.isatty():
        yield None
        return
    start = time.monotonic()
    shown: list[Callable[[int], None]] = []
    with ExitStack() as stack:

        def report(done: int, total: int) -> None:
            if not shown and done < total and time.monotonic() - start > _BAR_DELAY:
                shown.append(_start_bar(stack, total))
            for update in shown:
                update(done)
            if done >= total:
                stack.close()

        yield report


def _start_bar(stack: ExitStack, total: int) -> Callable[[int], None]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("writing"),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task = stack.enter_context(bar).add_task("", total=total)
    return lambda done: bar.update(task, completed=done)
