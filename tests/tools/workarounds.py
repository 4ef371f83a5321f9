"""Turns each workaround off, and says whether the installed tract still needs it."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import nnef_io
from nnef_io.backends.tract.target import Tract
from nnef_io.backends.tract.workarounds import Workaround
from nnef_io.ir.report import RewriteReport
from tests.backends.tract.reproducers import REPRODUCERS, assert_right_in_tract, source_of
from tests.consumers import ConsumerError


def workarounds():
    stages = (stage.rules for stage in Tract().stages(RewriteReport()))
    return {rule.name: rule for stage in stages for rule in stage if isinstance(rule, Workaround)}


def fails_without(name, title):
    source = source_of(REPRODUCERS[name][title])
    with tempfile.TemporaryDirectory() as folder, patch.object(Tract, "skip", [name]):
        nnef_io.convert(source, Path(folder, "m"))
        try:
            assert_right_in_tract(title, source, Path(folder, "m"))
        except (AssertionError, ConsumerError):
            return True
    return False


if __name__ == "__main__":
    for name, rule in workarounds().items():
        needed = any(fails_without(name, title) for title in REPRODUCERS[name])
        verdict = "is needed" if needed else "is NOT needed"
        print(f"{name}, seen in {rule.seen_in}, {verdict} in {version('tract')}", flush=True)
