"""The HTML report and the terminal's lines."""

from html.parser import HTMLParser

import pytest

from converters import convert, verify
from converters.verification.page import write_html
from converters.verification.result import NodeResult, Verification
from custom_op.errors import InputError
from onnx_plugin import decomposition
from tests.models import parse

HOSTILE = "</title><script>alert(1)</script><img src=x>\x1b[2J\u202e"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += f"{data} "

    def marks(self):
        return [attrs["class"] for _, attrs in self.tags if attrs.get("class", "").startswith("mark")]


def test_the_page_tells_the_whole_story_and_names_stay_text(runtime, isolated_registry, tmp_path):
    decomposition(source="QuickGelu", domain="com.microsoft")(lambda op, x: op.Relu(x))
    model = parse("(float[n, 8] x) => (float[n, 8] y) { t = com.microsoft.Gelu(x)  y = com.microsoft.QuickGelu(t) }")
    model.graph.node[1].name = HOSTILE
    result = convert(model)
    found = verify(model, result, _runtime=runtime)
    write_html(tmp_path / "report.html", result.report.to_dict(), found)
    page = Page(tmp_path / "report.html")
    assert page.marks() == ["mark passed", "mark failed"]
    for words in ("Verification failed", "com.microsoft::1::QuickGelu", "test_page.py:", "Relu", "<script>alert(1)"):
        assert words in page.text
    assert not any(tag in ("script", "img", "link") or {"src", "href"} & set(attrs) for tag, attrs in page.tags)
    assert all(line.isprintable() for line in found.summary())
    assert "\x1b" not in page.text


def test_a_large_graph_is_thinned_but_keeps_its_fault(tmp_path):
    nodes = [NodeResult(f"n{index}", "a::1::B", None, "passed", error=1e-7, tolerance=3e-6) for index in range(5000)]
    nodes[4321] = NodeResult("culprit", "a::1::B", None, "failed", error=float("inf"))
    write_html(tmp_path / "report.html", None, Verification("failed", nodes=nodes))
    page = Page(tmp_path / "report.html")
    assert len(page.marks()) < 1000
    assert (page.marks().count("mark failed"), page.text.count("culprit")) == (1, 2)


def test_a_skipped_verification_has_a_page_too(tmp_path):
    write_html(tmp_path / "new/report.html", {}, Verification("skipped"))
    assert "skipped" in Page(tmp_path / "new/report.html").text
    with pytest.raises(InputError, match="it is a directory"):
        write_html(tmp_path / "new", {}, Verification("skipped"))
    assert [path.name for path in tmp_path.iterdir()] == ["new"]
