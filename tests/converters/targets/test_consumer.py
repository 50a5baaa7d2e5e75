"""Verification on a target's own runtime, and the probe, with small runtimes whose faults are known."""

import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from converters import convert, verify
from converters.model import Weights
from converters.probing import measuring
from converters.runtime.runnable import Runtime
from tests.models import op_types, parse

pytestmark = pytest.mark.usefixtures("runtimes")

CHAIN = """(float[2, 8] x) => (float[2, 8] y) {
    a = Sin(x) b = Add(a, x) c = Neg(b) d = Softsign(c) e = Mul(d, a) f = Cos(e) y = Sub(f, b) }"""


@pytest.fixture
def convert_on(command, target):
    return lambda runtime, *flags: command(
        "convert", parse(CHAIN), "-o", "out.onnx", "--target", target(f'runtime = "{runtime}"'), *flags
    )


def test_a_right_runtime_passes(convert_on):
    status, report, err = convert_on("right")
    found = report["verification"]["consumer"]
    assert (status, found["name"], found["version"], found["status"]) == (0, "right", "1.2.3", "passed")
    assert found["error"] < 1e-6 and "it also runs and matches on right 1.2.3" in err


@pytest.mark.parametrize(
    ("runtime", "problem"),
    [("wrong", "beyond the tolerance"), ("refusing", "Softsign is not supported"), ("crashing", "Segmentation fault")],
)
def test_a_fault_fails_the_job_and_names_the_node_and_the_way_around(convert_on, runtime, problem):
    status, report, err = convert_on(runtime)
    found = report["verification"]
    assert (status, found["status"], found["consumer"]["status"]) == (1, "failed", "failed")
    assert found["first_mismatch"]["node"] == "n3" and problem in found["first_mismatch"]["problem"]
    assert "convert again with --without Softsign" in err and not Path("out.onnx").exists()
    status, report, _ = convert_on(runtime, "--without", "Softsign")
    assert (status, report["verification"]["consumer"]["status"]) == (0, "passed")


def test_a_small_fault_is_traced_to_where_it_starts(target):
    """The offset hides the error of 0.26 for four nodes. Once most of it is taken off, the error shows again."""
    model = parse(
        """(float[2] x) => (float[2] y) <float offset = {15000}, float most = {14800}> {
            a = Softsign(x) b = Add(a, offset) c = Relu(b) d = Abs(c) e = Relu(d) f = Sub(e, most) y = Abs(f) }"""
    )
    result = convert(model, target=target('runtime = "wrong"'))
    assert len(result.model.graph.node) == 7
    assert verify(model, result, inputs=[{"x": np.float32([1, -1])}]).first_mismatch.node == "n0"


@pytest.mark.parametrize(
    ("runtime", "flags", "reason"),
    [("absent", [], "absent is not installed"), ("slow", ["--timeout", 2], "a run took longer than 2 s")],
)
def test_a_runtime_that_was_not_run_is_reported(convert_on, runtime, flags, reason):
    status, report, err = convert_on(runtime, *flags)
    assert (status, report["verification"]["consumer"]["status"]) == (0, "not run") and reason in err


def test_a_built_in_runtime_that_is_missing_comes_with_its_extra(command, tmp_path):
    (tmp_path / "site/tract.py").write_text("raise ImportError('no tract')")
    status, _, err = command("convert", parse(CHAIN), "-o", "out.onnx", "--target", "tract")
    assert status == 0 and "pip install 'onnx-plugin[tract]'" in err
    status, _, err = command("probe", "tract", "-o", "found.toml")
    assert status == 1 and "pip install 'onnx-plugin[tract]'" in err and not Path("found.toml").exists()


def test_a_model_with_only_random_outputs_does_not_pass(target):
    model = parse("(float[2, 8] x) => (float[2, 8] y) { r = RandomNormalLike(x) y = Softsign(r) }")
    found = verify(model, convert(model, target=target('runtime = "wrong"'))).consumer
    assert (found.status, found.error) == ("not run", None) and "random numbers" in found.reason


def test_an_unknown_runtime_is_bad_usage(convert_on):
    status, report, _ = convert_on("openvion")
    assert status == 2 and "did you mean 'openvino'?" in report["error"]


def test_a_value_that_rounds_the_other_way_is_explained_but_no_limit_is_waived(target):
    model = parse("(float[64] x) => (float[64] y) { y = Round(x) }")
    result, feeds = convert(model, target=target('runtime = "rounding"')), {"x": np.arange(64, dtype="f") + 0.5}
    found = verify(model, result, inputs=feeds).consumer
    assert found.status == "passed" and found.error > 0.01 and "rounding alone" in found.reason
    assert verify(model, result, inputs=feeds, max_error=0.01).consumer.status == "failed"
    assert verify(model, result, inputs=feeds, rtol=1e-3).consumer.status == "failed"


def test_onnxruntime_keeps_its_contrib_ops(command):
    model = parse("(float[2, 8] x, float[8] b) => (float[2, 8] y) { y = com.microsoft.BiasGelu(x, b) }")
    status, report, _ = command("convert", model, "-o", "out.onnx", "--target", "onnxruntime")
    assert (status, report["verification"]["consumer"]["status"]) == (0, "passed")
    assert op_types(onnx.load("out.onnx")) == ["BiasGelu"]


@pytest.mark.parametrize("zero_point", ["", ", za, zb"])
def test_the_exact_oracle_does_not_saturate(zero_point):
    """Two products of 255 and 127 overflow the 16 bits in which AVX2 adds them."""
    model = parse(
        f"""(uint8[4, 64] a, int8[64, 16] b) => (int32[4, 16] y) <uint8 za = {{3}}, int8 zb = {{-2}}> {{
            y = MatMulInteger(a, b{zero_point}) }}"""
    )
    a, b = np.full((4, 64), 255, np.uint8), np.tile(np.array([127, -128], np.int8), (64, 8))
    with Runtime() as runtime:
        runtime.is_exact = True
        [y] = runtime.open(model, Weights()).run(None, {"a": a, "b": b})
    np.testing.assert_array_equal(y, (a.astype(int) - 3 * bool(zero_point)) @ (b.astype(int) + 2 * bool(zero_point)))


@pytest.mark.parametrize(("outer", "inner"), [("<int8[2, 1] b = {127, 127}>", ""), ("", "<int8[2, 1] b = {127, 127}>")])
def test_nor_does_it_in_a_subgraph(outer, inner):
    branch = f"g () => (int32[1, 1] p) {inner} {{ p = MatMulInteger(a, b) }}"
    model = parse(
        f"""(bool c, uint8[1, 2] a) => (int32[1, 1] y) {outer} {{
            y = If<then_branch = {branch}, else_branch = {branch}>(c) }}"""
    )
    with Runtime() as runtime:
        runtime.is_exact = True
        [y] = runtime.open(model, Weights()).run(None, {"c": np.array(True), "a": np.uint8([[255, 255]])})
    assert y.item() == 2 * 255 * 127


def test_a_product_in_floats_verifies_beside_one_that_stays_in_bytes():
    model = parse(
        """(uint8[1, 2] a) => (uint8[1, 1] y, int32[1, 1] z)
        <int8[2, 1] b = {127, 127}, float one = {1}, float step = {256}, uint8 za = {0}, int8 zb = {0}> {
            y = QLinearMatMul(a, one, za, b, one, zb, step, za)  z = MatMulInteger(a, b) }"""
    )
    inputs = [{"a": np.uint8([[255, 255]])}, {"a": np.uint8([[200, 9]])}]
    assert verify(model, convert(model, without=["QLinearMatMul"]), inputs=inputs).status == "passed"


def test_the_probe_finds_a_runtimes_faults_and_its_target_avoids_them(command, monkeypatch):
    ops = ("Add", "DepthToSpace", "PRelu", "Softsign", "Neg")
    cases = [case for case in measuring.node_cases() if case.op_type in ops]
    monkeypatch.setattr(measuring, "node_cases", lambda: cases)
    status, report, _ = command("probe", "picky", "-o", "found.toml")
    found = tomllib.loads(Path("found.toml").read_text())
    assert (status, found["max_opset"], found["runtime"]) == (0, 19, "picky") and report["right"] < report["cases"]
    assert set(ops) - set(found["ops"]) == {"Softsign"}
    assert found["limits"] == {
        "Add": {"without_dtypes": ["uint8"]},
        "DepthToSpace": {"attributes": {"mode": ["DCR"]}},
        "PRelu": {"constant_inputs": ["slope"]},
    }
    status, report, _ = command("convert", parse(CHAIN, 21), "-o", "out.onnx", "--target", "found.toml")
    assert (status, report["opset"], report["verification"]["consumer"]["status"]) == (0, 19, "passed")
