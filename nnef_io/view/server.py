"""Serves Netron's page and the drawing of one model, on the loopback address only."""

from __future__ import annotations

import html
import json
import re
import secrets
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

from nnef_io.api.model import Model
from nnef_io.errors import NnefError, UnsupportedError, UsageError
from nnef_io.view.drawing import drawing

_HOST = "127.0.0.1"
_DRAWING = "model.netron"
_POLICY = "default-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"
_TYPES = {
    ".css": "text/css",
    ".html": "text/html; charset=utf-8",
    ".ico": "image/x-icon",
    ".js": "text/javascript",
    ".json": "application/json",
    ".png": "image/png",
}


class Viewer:
    """A server on the loopback address, which shows a model at `url` until it is closed.

    The URL holds a random word, so that neither another user nor a web page can read the model.
    The page is allowed no other connection, and Netron's telemetry is off.
    """

    def __init__(self, model: Model, port: int = 0) -> None:
        if not 0 <= port < 2**16:
            raise UsageError(f"the port must be from 0 to 65535, not {port}")
        netron = find_spec("netron")
        if netron is None or netron.origin is None:
            raise UnsupportedError("Netron is not installed.", "pip install 'nnef_io[view]'")
        site = _Site(Path(netron.origin).parent, model)
        try:
            self._server = ThreadingHTTPServer((_HOST, port), site.handler())
        except OSError as error:
            raise NnefError(f"cannot listen on port {port}: {error.strerror}") from None
        self.url = f"http://{_HOST}:{self._server.server_port}{site.root}"
        Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        """Stop serving."""
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Viewer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"


class _Site:
    """The files that the viewer serves: Netron's own, the start page and the model's drawing."""

    def __init__(self, folder: Path, model: Model) -> None:
        self.root = f"/{secrets.token_urlsafe(12)}/"
        self._files = {path.name: path for path in folder.iterdir() if path.suffix in _TYPES}
        self._made = {
            "": (".html", _page(folder, Path(model.name).name).encode(errors="replace")),
            _DRAWING: (".json", json.dumps(drawing(model)).encode()),
        }

    def content(self, url: str) -> tuple[str, bytes] | None:
        """Return the suffix and the bytes of the file at this URL, or None if there is none."""
        name = url.partition("?")[0].removeprefix(self.root)
        if not url.startswith(self.root):
            return None
        if name in self._files:
            return self._files[name].suffix, self._files[name].read_bytes()
        return self._made.get(name)

    def handler(self) -> type[BaseHTTPRequestHandler]:
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if (found := site.content(self.path)) is None:
                    self.send_error(404)
                    return
                self.send_response(200)
                self.send_header("Content-Type", _TYPES[found[0]])
                self.send_header("Content-Length", str(len(found[1])))
                self.send_header("Content-Security-Policy", _POLICY)
                # Without telemetry there is nothing for Netron to ask consent to.
                self.send_header("Set-Cookie", f"consent=unneeded; Path={site.root}")
                self.end_headers()
                self.wfile.write(found[1])

            def handle(self) -> None:
                with suppress(ConnectionError):  # the tab was closed
                    super().handle()

            def log_message(self, format: str, *args: object) -> None:
                """Log nothing, since a library should not print."""

        return Handler


def _page(folder: Path, title: str) -> str:
    """Return Netron's start page for the drawing. Version 0.0.0 turns its telemetry off."""
    settings = {"type": "Python", "version": "0.0.0", "file": _DRAWING, "name": title}
    tags = "".join(f'<meta name="{k}" content="{html.escape(v)}">' for k, v in settings.items())
    page = (folder / "index.html").read_text(encoding="utf-8")
    return re.sub(r'<meta name="version"[^>]*>', lambda _: tags, page)
