import pytest

from nnef_io.errors import FileError
from nnef_io.syntax.text import decode_text

TEXT = "# modèle €\nversion 1.0;\r\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode(encoding, mark):
    assert decode_text((mark + TEXT).encode(encoding), "graph.nnef") == TEXT


def test_cp1252():
    assert decode_text(TEXT.encode("cp1252") + b"\x81", "graph.nnef") == TEXT + "\ufffd"


def test_truncated_utf16():
    with pytest.raises(FileError, match=r"graph\.nnef is damaged"):
        decode_text(TEXT.encode("utf-16")[:-1], "graph.nnef")
