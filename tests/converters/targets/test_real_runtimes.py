"""The four measured targets on their own runtimes, and the simplifier on a real model."""

import functools
import json
import tomllib
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest

from converters import convert, verify
from converters.conversion import ConversionError
from converters.model import read_model
from converters.runtime.consumers.client import Consumer
from converters.targets.files import BUILT_IN
from custom_op.errors import RunError
from tests.models import op_types, parse, random_feeds, run

pytestmark = pytest.mark.slow

RUNTIMES = ["openvino", "tract", "mnn", "opencv"]
TWELVE = """minilm_transformers_opt minilm_opt_dynamic_int8 minilm_nbits4 minilm_transformers_opt_fp16 decoder
decoder_int4 detector deformable tiny-qwen35-cuda_decoder tiny-random-gpt2-fp32-cuda_past cnn_mnist_pytorch__qop
TFC_2W2A""".split()  # noqa: SIM905


@pytest.fixture
def find(full_models, cases, corpus):
    return lambda name: next(
        path for folder in (full_models, cases / "consumers", corpus) for path in sorted(folder.rglob(f"{name}.onnx"))
    )


@functools.cache
def avoided(runtime):
    """On x86 without VNNI, OpenVINO's products of bytes saturate. The manual says to do without them there."""
    product = parse("(uint8[1, 2] a) => (int32[1, 1] y) <int8[2, 1] b = {127, 127}> { y = MatMulInteger(a, b) }")
    saturates = run(product, {"a": np.uint8([[255, 255]])})[0].item() != 2 * 255 * 127
    return ["QLinearConv", "QLinearMatMul"] if saturates and runtime == "openvino" else []


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", TWELVE)
def test_the_twelve_models_run_and_match(find, command, name, runtime):
    arrays = find(name).with_suffix(".npz")
    inputs = ["--inputs", arrays] * (arrays.parent.name == "consumers")
    inputs += [f"--without={each}" for each in avoided(runtime)]
    status, report, err = command("convert", find(name), "-o", "out.onnx", "--target", runtime, *inputs)
    assert (status, report["verification"]["status"]) == (0, "passed"), err
    assert report["verification"]["consumer"]["status"] == "passed", err


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_corpus_runs_and_matches_or_is_refused(corpus, runtime):
    outcomes = Counter()
    for path in (corpus / entry["file"] for entry in json.loads((corpus / "manifest.json").read_text())):
        try:
            convert(path)
        except ConversionError:  # for no target at all
            continue
        try:
            outcomes[verify(path, convert(path, target=runtime, without=avoided(runtime))).consumer.status] += 1
        except ConversionError:
            outcomes["refused"] += 1
    print(runtime, outcomes)
    assert outcomes["passed"] >= 0.96 * outcomes.total() > 200 and not outcomes["not run"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_measured_target_is_what_the_probe_writes(command, runtime):
    assert command("probe", runtime, "-o", "found.toml")[0] == 0
    found, stored = (
        tomllib.loads(path.read_text()) for path in (Path("found.toml"), BUILT_IN / f"measured/{runtime}.toml")
    )
    # A runtime that reads memory it has not written gets a case right now and then.
    assert len(set(found["ops"]) ^ set(stored["ops"])) <= 5 and found["max_opset"] == stored["max_opset"]


def is_right(runtime, model, feeds, tolerance=2e-4):
    with closing(Consumer(runtime)) as consumer:
        consumer.use(read_model(model))
        try:
            outputs = consumer.run(feeds, [value.name for value in model.graph.output], 60)
        except RunError:
            return False
    pairs = zip(outputs, run(model, feeds), strict=True)
    return all(a.shape == b.shape and np.abs(a - b * 1.0).max() <= tolerance * np.abs(b).max() for a, b in pairs)


def measured_only(runtime, path):
    return verify(path, convert(path, target=BUILT_IN / f"measured/{runtime}.toml"))


@pytest.mark.parametrize(
    ("runtime", "name", "sign"),
    [
        pytest.param("mnn", "minilm_transformers_opt", "beyond the tolerance", id="mnn takes Erf for its own Gelu"),
        pytest.param("mnn", "causal_conv_with_state_past_bias", "its shape is", id="mnn adds an axis to a Conv"),
        pytest.param("tract", "matmulnbits_add", "Int4", id="tract lacks int4"),
        pytest.param("tract", "minilm_opt_dynamic_int8", "refuses", id="tract clashes with named sizes"),
        pytest.param("opencv", "tiny-random-gpt2-fp32-cuda_past", "crashed", id="opencv crashes on a tanh Gelu"),
        pytest.param("opencv", "tiny-qwen35-cuda_decoder", "refuses", id="opencv lacks a float16 norm"),
        pytest.param("opencv", "hf_fp32_decoder_attention_no_past_split_bias", "beyond", id="opencv loses a variance"),
        pytest.param("opencv", "cnn_mnist_pytorch__qop", "pool2_int8", id="opencv takes a MaxPool for int8"),
    ],
)
def test_a_known_fault_is_still_there(find, runtime, name, sign):
    """Once one of these fails, its entry can leave the runtime's target."""
    found = measured_only(runtime, find(name))
    assert found.consumer.status == "failed" and sign in found.first_mismatch.problem


def test_mnn_still_scatters_into_stale_memory(cases):
    model, feeds = convert(cases / "consumers/detector.onnx").model, dict(np.load(cases / "consumers/detector.npz"))
    assert "ConstantOfShape" in op_types(model)
    assert not is_right("mnn", model, feeds)


def test_mnn_still_misreads_uint4():
    model = parse("(float[4] x) => (float[4] y) { w = Cast<to = 1>(codes) y = Mul(x, w) }", 21)
    model.graph.initializer.add(name="codes", data_type=onnx.TensorProto.UINT4, dims=[4], raw_data=b"\x91\x4f")
    assert not is_right("mnn", model, random_feeds(model))


def test_tract_follows_a_shape_into_constant_of_shape():
    model = parse("(float[n, 4] x) => (float[n, 4] y) { s = Shape(x) z = ConstantOfShape(s) y = Max(x, z) }")
    assert is_right("tract", model, random_feeds(model))


@pytest.mark.parametrize(("name", "most"), [("minilm_transformers_opt", 334), ("model", 312)])
def test_static_minilm_is_as_small_as_onnxsim_leaves_it(find, tmp_path, name, most):
    source = find(name)
    shapes = {value.name: (2, 16) for value in onnx.load(source).graph.input}
    result = convert(source, static=True, shapes=shapes)
    result.save(tmp_path / "static.onnx")
    print(name, len(result.model.graph.node))
    assert len(result.model.graph.node) <= most and "Shape" not in op_types(result.model)
    assert (tmp_path / "static.onnx").stat().st_size <= 1.01 * source.stat().st_size
    assert verify(source, result).status == "passed"
