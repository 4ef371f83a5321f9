import os
from unittest import mock

import pytest
from lark import Lark

from nnef_io.syntax import grammar
from nnef_io.syntax.table_cache import cached_parser
from tests.container.support import posix_only


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in "XDG_CACHE_HOME", "LOCALAPPDATA":
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path / "nnef_io"


def is_built(key="key"):
    build = mock.Mock(return_value=Lark('start: "a"', parser="lalr"))
    assert cached_parser(key, build).parse("a").data == "start"
    return build.called


def test_tables_are_built_once_for_each_key(folder):
    assert [is_built(), is_built(), is_built("other")] == [True, False, True]
    assert len(list(folder.iterdir())) == 2


def test_the_key_holds_the_grammar_and_the_version_of_lark(folder, monkeypatch):
    def parsed():
        return grammar._parser.__wrapped__(True).parse("version 1.0;", start="version")

    assert [parsed(), parsed()] == ["1.0", "1.0"]
    edited = grammar._definition() + "\n"
    monkeypatch.setattr(grammar, "_definition", lambda: edited)
    parsed()
    monkeypatch.setattr("lark.__version__", "0")
    parsed()
    assert len(list(folder.iterdir())) == 3


def test_a_damaged_file_is_replaced(folder):
    is_built()
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    assert [is_built(), is_built()] == [True, False]


def test_a_folder_that_cannot_be_made(folder):
    folder.touch()
    assert [is_built(), is_built()] == [True, True]


@posix_only
@pytest.mark.parametrize("fault", ["folder", "file", "owner"])
def test_what_another_user_can_write_is_not_loaded(folder, monkeypatch, fault):
    is_built()
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        (folder if fault == "folder" else next(folder.iterdir())).chmod(0o777)
    assert is_built()
