import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.parser import parse_model

from converters import OnnxPluginError, Session, convert
from converters.cli import main
from custom_op.errors import InputError

HEADER = '<ir_version: 10, opset_import: ["": 21, "acme": 1, "ai.onnx.ml": 3]>'
X = np.float32([[1, -2, 3]])
CUBED = """g (float[n,3] x, float[1] k) => (float[n,3] y, float[n,3] a) <float[1] k = {2}> {
    a = Mul(x, k)  [cube] b = acme.Cube(a)  y = Add(b, x) }"""
PLUGIN = """
import numpy as np
from custom_op import TensorDesc, numpy_kernel, register_op
from onnx_plugin import decomposition

@register_op(op_type="Cube")
def infer(x: TensorDesc) -> TensorDesc:
    return x

@decomposition(source="Cube", domain="acme")
def cube(op, x):
    return op.custom.Cube(x)

@numpy_kernel(op_type="Cube")
def kernel(x):
    return x * x * x
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "cube.py").write_text(PLUGIN)
    return tmp_path / "cube.py"


def converted(text, plugin):
    return convert(parse_model(HEADER + text), plugins=[plugin]).model


def test_it_is_used_like_an_inference_session(plugin):
    session = Session(converted(CUBED, plugin), plugins=[plugin])
    np.testing.assert_equal(session.run(None, {"x": X}), [8 * X**3 + X, 2 * X])
    np.testing.assert_equal(session.run(["a", "y"], {"x": X.tolist(), "k": np.float32([1])}), [X, X**3 + X])
    np.testing.assert_equal(session.run(["y"], {"x": X[:0]}), [X[:0]])


def test_ports_are_described_as_onnxruntime_does():
    model = parse_model(
        HEADER
        + """g (float[n,?] x, seq(int64[]) s, map(int64, float) m, optional(string[2]) o, float[1] k)
            => (float[n,?] y, seq(map(string, float)) z, int64 length, float[?,2] v, bool has) <float[1] k = {2}> {
        y = Mul(x, k)  z = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(y)  length = SequenceLength(s)
        v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [4, 5]>(m)  has = OptionalHasElement(o) }"""
    ).SerializeToString()
    ours, theirs = Session(model), onnxruntime.InferenceSession(model)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        for mine, expected in zip(getattr(ours, method)(), getattr(theirs, method)(), strict=True):
            assert (mine.name, mine.type) == (expected.name, expected.type)
            assert mine.shape == expected.shape or mine.name in ("o", "v")
    feeds = {"x": X, "s": [np.int64([1]), np.int64([2, 3])], "m": {5: 0.5}}
    np.testing.assert_equal(ours.run(None, feeds), theirs.run(None, feeds))


def test_bfloat16_reaches_a_kernel_and_the_caller(plugin):
    text = """g (float[1,3] x) => (bfloat16[1,3] y, float[1,3] z) {
        a = Cast<to = 16>(x)  y = acme.Cube(a)  z = Cast<to = 1>(y) }"""
    y, z = Session(converted(text, plugin), plugins=[plugin]).run(None, {"x": X})
    np.testing.assert_array_equal(y, (X**3).astype(ml_dtypes.bfloat16), strict=True)
    np.testing.assert_array_equal(z, X**3, strict=True)


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {}, "no array is given for 'x'"),
        (None, {"x": X, "a": X}, "no input 'a'"),
        (None, {"x": X.astype(float)}, "'x' is float64, but the model expects float32"),
        (None, {"x": X.T}, r"shape \[3, 1\], but the model expects \[n, 3\]"),
        (["b"], {"x": X}, "no output 'b'"),
    ],
)
def test_bad_calls(plugin, names, feeds, message):
    with pytest.raises(InputError, match=message):
        Session(converted(CUBED, plugin), plugins=[plugin]).run(names, feeds)


@pytest.mark.parametrize(
    ("body", "message"),
    [("x[0]", "its inference gives"), ("1 / 0", r"cube\.py:16: ZeroDivisionError")],
)
def test_a_kernels_fault_names_the_node(plugin, body, message):
    model = converted(CUBED, plugin)
    plugin.write_text(PLUGIN.replace("x * x * x", body))
    with pytest.raises(OnnxPluginError, match=rf"node '.*' \(custom_op::Cube\).*{message}"):
        Session(model, plugins=[plugin]).run(None, {"x": X})


def test_what_cannot_run_is_refused_at_once(plugin):
    with pytest.raises(OnnxPluginError, match=r"custom_op::Cube\) has no kernel.*--plugins"):
        Session(converted(CUBED, plugin))
    with pytest.raises(OnnxPluginError, match="acme:Cube"):
        Session(parse_model(HEADER + CUBED))
    with pytest.raises(InputError, match="not a serialized ONNX model"):
        Session(b"<html>")


def test_the_command(plugin, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(converted(CUBED, plugin), "model.onnx")
    np.savez("in.npz", x=X.astype(float))
    assert main(["run", "model.onnx", "--inputs", "in.npz", "-o", "out.npz", "--plugins", "cube.py"]) == 0
    assert "was cast from float64" in capsys.readouterr().err
    np.testing.assert_equal(dict(np.load("out.npz")), {"y": 8 * X**3 + X, "a": 2 * X})
