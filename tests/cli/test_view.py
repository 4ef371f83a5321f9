import shutil
import urllib.error
import urllib.request

import pytest

import nnef_io
from tests.consumers import needs
from tests.frontends.onnx.support import FIXTURES, model

pytestmark = needs("netron")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
MARKUP = "<img src=x onerror=document.title='ran'>\"'<b>"


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if CHROMIUM is None:
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser.new_page()
        browser.close()


def drawn(page, viewer):
    """The text of the drawing, once the page has asked the viewer, and nobody else, for it."""
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(viewer.url)
    page.wait_for_selector("body.default #canvas .node", state="attached")
    assert [url for url in asked if not url.startswith((viewer.url, "blob:", "data:"))] == []
    return page.text_content("#canvas")


def test_the_browser_shows_operations_and_shapes(page):
    with nnef_io.Viewer(nnef_io.convert(FIXTURES / "transformer.onnx")) as viewer:
        text = drawn(page, viewer)
    assert "layer_norm" in text and "softmax" in text
    assert "\N{MULTIPLICATION SIGN}" in text


def test_names_stay_text_on_the_page(page):
    source = model("(float[N] x) => (float[N] y) { y = Relu(x) }")
    source.graph.input[0].name = source.graph.node[0].input[0] = MARKUP
    converted = nnef_io.convert(source)
    converted.name = MARKUP
    with nnef_io.Viewer(converted) as viewer:
        assert "<img" in drawn(page, viewer)
        page.click("#canvas .graph-input")
        assert page.locator("img[src=x]").count() == 0


def test_only_the_secret_address_on_loopback_is_served():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with nnef_io.Viewer(nnef_io.convert(FIXTURES / "transformer.onnx")) as viewer:
        assert viewer.url.startswith("http://127.0.0.1:")
        with opener.open(viewer.url) as answer:
            assert b"model.netron" in answer.read()
        for url in viewer.url + "../model.netron", viewer.url.rsplit("/", 2)[0] + "/model.netron":
            with pytest.raises(urllib.error.HTTPError, match="404"):
                opener.open(url)
