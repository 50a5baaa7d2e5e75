"""`onnx-plugin new`."""

import ast
import re
import runpy
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.parser import parse_model

from converters import convert, verify
from converters.cli import main
from converters.conversion import BlockedError
from converters.scaffold import write_skeletons
from converters.testing.survey import survey
from custom_op.errors import PluginError

MODEL = """<ir_version: 10, opset_import: ["": 17, "acme": 2, "com.microsoft": 1]>
g (float[batch,3] x) => (float[batch,3] y) <float[3] w = {1, 2, 3}> {
    g = com.microsoft.Gelu(x)
    a = acme.Gate<gain = 0.1, mode = "soft">(g, w)
    b = acme.Gate<gain = 2.5, axes = [0, 1]>(a)
    y = acme.HTTPSwap2D(b) }"""


@pytest.fixture
def model(tmp_path):
    onnx.save(parse_model(MODEL), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def run_test(path):
    [test] = [value for name, value in runpy.run_path(str(path)).items() if name.startswith("test_")]
    test()


def test_a_skeleton_shows_what_the_model_holds(model, tmp_path):
    assert main(["new", str(model), "-o", str(tmp_path / "out")]) == 0
    names = ["acme_gate_plugin.py", "acme_http_swap2_d_plugin.py"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == names + [f"test_{name}" for name in names]
    text = (tmp_path / "out" / names[0]).read_text()
    signature = "(op, x0, x1=None, *, gain: float, mode: str | None = None, axes: list[int] | None = None)"
    for expected in (
        signature,
        "opsets=[2]",
        "float32 [batch, 3]",
        "[1.0, 2.0, 3.0] or absent",
        "0.1 or 2.5",
        "'soft'",
    ):
        assert expected in text
    assert "float32 [batch, 3] (a guess)" in (tmp_path / "out" / names[1]).read_text()


def test_it_loads_and_its_test_fails_until_it_is_filled_in(model, tmp_path):
    folder = tmp_path / "out"
    written = write_skeletons(model, folder).written
    with pytest.raises(PluginError, match=r"acme_gate_plugin\.py:\d+: NotImplementedError"):
        convert(model, plugins=[folder])
    assert [outcome.status for outcome in survey(written[2], examples=1)] == ["failed"]
    for plugin, test in zip(written[::2], written[1::2], strict=True):
        for part, body in (("decomposition", "op.Abs(x0)"), ("reference", "np.abs(x0)")):
            with pytest.raises(AssertionError, match=f"write the {part}"):
                run_test(test)
            plugin.write_text(
                plugin.read_text().replace(f'raise NotImplementedError("write the {part}")', f"return {body}")
            )
        run_test(test)
    assert verify(model, convert(model, plugins=[folder])).status == "passed"
    assert write_skeletons(model, tmp_path / "more", plugins=[folder]).written == []


def test_it_can_decline_as_its_comment_says(model, tmp_path):
    plugin = write_skeletons(model, tmp_path / "out").written[0]
    text = plugin.read_text()
    [advice] = re.findall(r'raise \S*Decline\("why"\)', text)
    plugin.write_text(text.replace('raise NotImplementedError("write the decomposition")', advice))
    with pytest.raises(BlockedError, match="declined: why"):
        convert(model, plugins=[plugin])


def test_nothing_is_overwritten(model, tmp_path):
    (tmp_path / "acme_gate_plugin.py").write_text("mine")
    (tmp_path / "test_acme_gate_plugin.py").symlink_to("elsewhere.py")
    result = write_skeletons(model, tmp_path)
    assert (len(result.existing), len(result.written)) == (2, 2)
    assert (tmp_path / "acme_gate_plugin.py").read_text() == "mine" and not (tmp_path / "elsewhere.py").exists()
    assert main(["new", str(model), "-o", str(model)]) == 2


def test_a_blocker_that_the_user_has_a_plugin_for_is_left_to_that(model, tmp_path):
    folder = tmp_path / "out"
    write_skeletons(model, folder)
    result = write_skeletons(model, tmp_path / "again", plugins=[folder / "acme_gate_plugin.py"])
    assert list(result.skipped) == ["acme::2::Gate"] and len(result.written) == 2


ODD_NAMES = [
    "../../escaped",
    "/absolute",
    '"""\nMARK = 1\n"""',
    "'); MARK = 1  # \r\nMARK = 2 \\",
    "class",
    "op",
    "x0",
    "np",
    "é\u202e\x1b[2J\x00",
    "a" * 400,
    "A" * 400,
    "9",
    "test",
    "__debug__",
]


def test_names_from_the_model_stay_text(tmp_path):
    nodes = [
        helper.make_node(name, ["x", "w"], [f"y{index}"], name, domain=name, **{name: name, "t": [name]})
        for index, name in enumerate(ODD_NAMES)
    ]
    nodes.append(helper.make_node("a::b", ["x"], ["z"], domain="odd"))
    x = helper.make_tensor_value_info("x", 1, ODD_NAMES[2:4])
    outputs = [helper.make_tensor_value_info(node.output[0], 1, None) for node in nodes]
    graph = helper.make_graph(
        nodes, "g", [x], outputs, [numpy_helper.from_array(np.array(ODD_NAMES[2:4], object), "w")]
    )
    onnx.save(helper.make_model(graph), tmp_path / "model.onnx")
    folder = tmp_path / "a" / "b" / "out"
    result = write_skeletons(tmp_path / "model.onnx", folder)
    assert len(result.written) == 2 * len(ODD_NAMES) and list(result.skipped) == ["odd::1::a::b"]
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {*result.written, tmp_path / "model.onnx"}
    for path in result.written:
        assert path.parent == folder and path.stem.isidentifier() and path.stem not in sys.stdlib_module_names
        assert "MARK" not in {getattr(node, "id", None) for node in ast.walk(ast.parse(path.read_bytes()))}
    for test in result.written[1::2]:
        with pytest.raises(AssertionError, match="write the decomposition"):
            run_test(test)
