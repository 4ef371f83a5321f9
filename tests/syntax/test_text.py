import pytest

from nnef_io import format_file
from nnef_io.errors import FileError
from nnef_io.syntax.parser import decode_text

TEXT = "# modèle €\nversion 1.0;\r\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode(encoding, mark):
    assert decode_text((mark + TEXT).encode(encoding)) == TEXT


def test_bytes_that_are_not_utf8_are_replaced():
    assert decode_text(TEXT.encode("cp1252")) == "# mod\ufffdle \ufffd\nversion 1.0;\r\n"


@pytest.mark.parametrize(
    ("before", "after"), [("cp1252", "cp1252"), ("utf-8-sig", "utf-8"), ("utf-16", "utf-8")]
)
def test_formatting_keeps_every_letter(tmp_path, before, after):
    path = tmp_path / "graph.nnef"
    path.write_bytes("#modèle €\nversion 1.0;graph g()->(y){y=f('é');}".encode(before))
    assert format_file(path)
    expected = "# modèle €\nversion 1.0;\n\ngraph g() -> (y)\n{\n    y = f('é');\n}\n"
    assert path.read_bytes() == expected.encode(after)


def test_damaged_utf16_is_not_formatted(tmp_path):
    path, damaged = tmp_path / "graph.nnef", "version 1.0;graph g()->(){} #c".encode("utf-16")[:-1]
    path.write_bytes(damaged)
    with pytest.raises(FileError, match=r"graph\.nnef: the text is damaged"):
        format_file(path)
    assert path.read_bytes() == damaged
