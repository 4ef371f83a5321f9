"""Helpers shared by the container tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from nnef_io.container.guard import Guard
from nnef_io.container.reader import open_container
from nnef_io.weights.blobs import MemoryBlob

quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX")
FORCE = Guard(force=True)
KINDS = ["m.nnef.tgz", "m.nnef.tar", "m.nnef"]


def blobs(files):
    return [(path, MemoryBlob(data)) for path, data in files.items()]


def contents(container):
    return {path: bytes(blob.read()) for path, blob in container.members.items()}


def stored(path):
    return contents(open_container(path))


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def python(code, *arguments, check=True):
    """Run code in a child process, which may abort without harm."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert not (check and result.returncode), result.stderr
    return result
