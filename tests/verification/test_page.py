"""The HTML report, as a real browser shows it."""

import math
import shutil

import numpy as np
import onnx
import pytest

import graphferry
from graphferry.formats.summary import Ports
from graphferry.verification.reporting.page import render
from graphferry.verification.reporting.report import Report, TensorError
from harness.pairs import FIXTURES, FOLDABLE, cli, saved

MARKUP = """</title></svg><script>document.title = "run"</script><img src=x>&amp;"'"""
RESIDUAL = """(float[n, 4] x) => (float[n, 4] y) {
    a = Tanh(x) \n b = MatMul(a, w) \n c = Sigmoid(b) \n d = Add(c, a) \n y = Softmax(d) }"""
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("there is no Chromium or Chrome on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)


@pytest.fixture
def visit(browser):
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    assert (requests, complaints) == ([page.url], [])
    assert page.locator("script, img, link, a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()


def residual(path, weight):
    model = onnx.load(saved(path, RESIDUAL, w=weight))
    for node in model.graph.node:
        node.name = MARKUP + node.op_type
    model.graph.input[0].name = model.graph.node[0].input[0] = MARKUP
    onnx.save(model, path)
    return path


def heights(page):
    """Of the plot's dots, by the op that each stands for."""
    return {
        x.text_content().rpartition("(")[2].partition(")")[0]: x.bounding_box()["y"]
        for x in page.locator("circle").all()
    }


def test_a_mismatch_shows_where_it_starts_and_markup_stays_text(tmp_path, visit):
    weight = np.arange(16, dtype=np.float32).reshape(4, 4) / 16
    source, target = residual(tmp_path / "a.onnx", weight), residual(tmp_path / "<b>.onnx", weight.T)
    assert cli("verify", source, target, "--report", tmp_path / "out.html").exit_code == 3
    page = visit(tmp_path / "out.html")
    assert (page.inner_text("h1"), page.title()) == ("differs", f"differs: {target}")
    assert f"first divergence: node '{MARKUP}MatMul' (MatMul)" in page.inner_text("#divergence")
    assert MARKUP in page.inner_text("#before")
    dots = heights(page)
    assert dots["MatMul"] < dots["Tanh"] - 100
    assert "(MatMul)" in page.text_content("circle.culprit")
    assert page.text_content("#graph .culprit title") == f"{MARKUP}MatMul"
    boxes = {x.locator("text").first.text_content(): x.bounding_box() for x in page.locator("#graph g").all()}
    assert sorted(boxes, key=lambda op: boxes[op]["y"]) == ["input", "Tanh", "MatMul", "Sigmoid", "Add"]
    assert page.locator("#graph .edge:not(.beyond)").count() == 5


def test_a_conversion_that_passes_has_its_plot_and_both_interfaces(tmp_path, visit):
    edits = ["--channels-last", "image", "--rename", "image=pixels", "--report", tmp_path / "out.html"]
    assert cli("convert", FIXTURES / "onnx_cnn/model.onnx", tmp_path / "m.onnx", *edits).exit_code == 0
    page = visit(tmp_path / "out.html")
    assert page.inner_text("h1") == "verified"
    assert "image\tfloat32[batch, 3, height, width]" in page.inner_text("#before")
    assert "pixels\tfloat32[batch, height, width, 3]" in page.inner_text("#after")
    assert {"Conv", "MaxPool", "Gemm"} <= heights(page).keys()
    assert page.locator("#graph").count() == 0


def test_a_long_plot_keeps_its_peaks_within_its_frame(tmp_path, visit):
    errors = {0: 0.0, 7: None, 5001: 1e30, 7001: 1e-40, 9001: math.inf}
    trace = [TensorError(f"t{x}", f"n\0\udcff{x}", f"Op{x}", [], 0.0, errors.get(x, 0.0)) for x in range(20_000)]
    (tmp_path / "out.html").write_text(render(Report("a", "b", "differs"), Ports({}, {}), None, trace), "utf-8")
    page = visit(tmp_path / "out.html")
    tips = page.locator("circle").all_text_contents()
    assert len(tips) == 800
    assert page.locator("#errors text.end").all_text_contents()[::7] == ["≤ 0.001", "≥ 10,000"]
    assert sum("(Op5001)" in tip or "(Op7001)" in tip or "(Op9001)" in tip for tip in tips) == 3
    assert page.evaluate(
        "[...document.querySelectorAll('circle')].every(x => x.cy.baseVal.value > 0 && x.cy.baseVal.value < 320)"
    )


def test_a_conversion_that_differs_leaves_the_page_and_no_target(tmp_path):
    source = saved(tmp_path / "a.onnx", FOLDABLE, w=(16, 16), factors=(16,))
    with pytest.raises(graphferry.Mismatch):
        graphferry.convert(source, tmp_path / "b.onnx", rtol=0, atol=0, report=tmp_path / "out.html")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "out.html"]
    assert "first divergence" in (tmp_path / "out.html").read_text("utf-8")


def test_each_signature_gets_a_page_and_no_model_is_overwritten(tmp_path):
    source, flags = FIXTURES / "tf2_two_signatures/saved_model", ["--all-signatures", "--no-verify", "--report"]
    assert cli("convert", source, tmp_path / "m.pb", *flags, tmp_path / "r.html").exit_code == 0
    assert "affinity:0" in (tmp_path / "r_affinity.html").read_text("utf-8")
    assert (tmp_path / "r_serving_default.html").exists()
    assert "End its name in .html" in cli("convert", source, tmp_path / "m.pb", *flags, tmp_path / "m.pb").stderr
