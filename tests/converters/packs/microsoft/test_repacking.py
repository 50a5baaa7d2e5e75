"""MatMulNBits as DequantizeLinear and MatMul: what is written, and what onnxruntime's default session makes of it."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from converters import convert, verify
from converters.conversion.pipeline import inspect_model
from converters.testing import NodeCase, Weight, check_plugin
from converters.testing.checks import shared_runtime
from tests.converters.packs.microsoft.fixed_cases import check_undeclared, codes, floats, normal, warnings_of
from tests.converters.packs.microsoft.releases import current_row
from tests.models import op_types, run

REPACKED = ["DequantizeLinear", "MatMul"]


def product(k=512, n=256, block=32, bits=4, zeros=False, dtype=np.float32, level=4):
    blocks = -(-k // block)
    weights = [codes(n, blocks, block * bits // 8), (floats(n, blocks) / 2**bits).astype(dtype)]
    weights += [codes(n, -(-blocks * bits // 8))] * zeros
    attrs = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
    return NodeCase("MatMulNBits", [normal(3, k).astype(dtype), *map(Weight, weights)], attrs)


def by_formula(case):
    (x, packed, scales, *zeros), (k, n, bits, block, _) = case.arrays, case.attrs.values()

    def unpacked(data):
        return (data[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(n, -1)

    middle = np.repeat(unpacked(zeros[0]), block, 1)[:, :k] if zeros else 2 ** (bits - 1)
    return x @ ((unpacked(packed)[:, :k] - middle) * np.repeat(scales, block, 1)[:, :k].astype(np.float64)).T


def optimized(model, feeds, tmp_path, level=None):
    """The output of a default session, and the graph that it runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 3, str(tmp_path / "optimized.onnx")
    if level is not None:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", str(level))
    [y] = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    return y, onnx.load(options.optimized_model_filepath)


@pytest.mark.parametrize("block", [16, 128, 512])
@pytest.mark.parametrize("bits", [current_row("2-bit types", 2), 4, 8])
def test_the_formula_holds_with_and_without_the_optimizer(bits, block, tmp_path):
    for k, n, zeros in itertools.product((5, 2 * block, 2 * block + 3, block + 64), (1, 4, 7), (False, True)):
        case = product(k, n, block, bits, zeros)
        model, expected = convert(case.model(25 if bits == 2 else 21)).model, by_formula(case)
        onnx.checker.check_model(model, full_check=True)
        for y in (*run(model, case.feeds), optimized(model, case.feeds, tmp_path, level=1)[0]):
            np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), err_msg=repr(case))


@pytest.mark.parametrize("simplify", [False, True])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"k": 70, "n": 7},
        {"block": 512},
        {"k": 576, "block": 128},
        current_row("the fusion of 8-bit weights", {"bits": 8}),
        current_row("the fusion of float16", {"dtype": np.float16}),
    ],
    ids=str,
)
def test_a_default_session_fuses_the_pair_back(form, zeros, simplify, tmp_path):
    case = product(zeros=zeros, **form)
    result = convert(case.model(21), simplify=simplify)
    assert result.report.warnings == []
    _, ran = optimized(result.model, case.feeds, tmp_path)
    assert [each for each in op_types(ran) if each not in ("Cast", "Pad")] == ["MatMulNBits"]


def test_blocks_are_split_where_that_spares_the_padding():
    assert op_types(convert(product(k=576, block=128).model(21)).model) == ["Gather", *REPACKED]


def test_a_last_block_is_filled_up_for_activations_of_any_rank():
    case = product(k=70, n=8)
    assert op_types(convert(case.model(21)).model) == ["Pad", *REPACKED]
    check_undeclared(case, 21)


def test_symmetric_weights_are_signed_and_need_no_zero_point():
    model = check_plugin(product(), opset=21).model
    assert op_types(model) == REPACKED
    stored = [(each.data_type, each.dims) for each in model.graph.initializer]
    assert stored == [(TensorProto.INT4, [512, 256]), (TensorProto.FLOAT, [16, 256])]


def test_a_model_that_permits_no_rounding_is_told_how_to_keep_that(tmp_path):
    case = product(level=0)
    assert "session.qdq_matmulnbits_accuracy_level=1" in warnings_of(case.model(21))
    [fused] = optimized(convert(case.model(21)).model, case.feeds, tmp_path)[1].graph.node
    assert helper.get_node_attr_value(fused, "accuracy_level") == 4


def test_a_lower_opset_gets_one_warning_and_is_not_raised():
    model = product().model(17)
    model.graph.node.append(model.graph.node[0])
    model.graph.node[1].name, model.graph.node[1].output[0] = "again", "again"
    model.graph.output.add(name="again")
    report = convert(model).report
    assert (report.opset, ["--opset 21" in each for each in report.warnings]) == (17, [True])
    assert convert(model, opset=21).report.warnings == []


@pytest.mark.parametrize(
    "lack", ['[limits."*"]\nwithout_dtypes = ["int4", "uint4"]', 'without = ["DequantizeLinear"]', "max_opset = 20"]
)
def test_a_target_without_the_form_keeps_the_bytes_and_gets_no_advice(lack, tmp_path):
    (target := tmp_path / "chip.toml").write_text(f'name = "chip"\nops = ["ai.onnx::*"]\n{lack}\n')
    model = product(zeros=True).model(21)
    result = convert(model, target=target)
    assert {each.data_type for each in result.model.graph.initializer}.isdisjoint({TensorProto.INT4, TensorProto.UINT4})
    assert result.model.ByteSize() < model.ByteSize() + 30_000
    assert result.report.warnings == []
    assert verify(model, result, _runtime=shared_runtime()).status == "passed"


def test_the_check_on_onnxruntime_runs_the_fused_kernel_exactly():
    model = product().model(21)
    result = convert(model, target="onnxruntime", without="com.microsoft::MatMulNBits")
    consumer = verify(model, result).consumer
    assert (op_types(result.model), consumer.status) == (REPACKED, "passed")
    assert consumer.error < 1e-5


def test_an_initializer_that_an_input_overrides_is_not_repacked():
    case = product()
    model = case.model(21)
    model.graph.input.append(helper.make_tensor_value_info("x2", TensorProto.FLOAT, [256, 16]))
    [y] = run(convert(model).model, case.feeds | {"x2": 2 * case.arrays[2]})
    np.testing.assert_allclose(y, 2 * by_formula(case), atol=1e-4)


@pytest.mark.parametrize(("opset", "copies"), [(20, 1), (21, 2)])
def test_tied_embeddings_are_stored_again_only_for_a_fast_product(opset, copies):
    model = product().model(opset)
    model.graph.input.append(helper.make_tensor_value_info("ids", TensorProto.INT64, [5]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([256, 256]), "sizes"))
    look_up = helper.make_node("GatherBlockQuantized", ["table", "ids", "x2"], ["rows"], None, None, "com.microsoft")
    look_up.attribute.append(helper.make_attribute("block_size", 32))
    model.graph.node.insert(0, look_up)
    model.graph.node.insert(0, helper.make_node("Reshape", ["x1", "sizes"], ["table"]))
    model.graph.output.add(name="rows")
    for simplify in (False, True):
        result = convert(model, simplify=simplify)
        assert abs(result.model.ByteSize() - copies * model.ByteSize()) < 20_000
        assert any("tied embeddings" in each for each in result.report.warnings) == (copies == 2)
        assert verify(model, result, _runtime=shared_runtime()).status == "passed"


@pytest.mark.parametrize("block", [32, 512])
def test_external_weights_stay_external_and_a_dry_run_reads_none(block, tmp_path):
    case, path = product(k=2048, block=block, zeros=True), tmp_path / "in.onnx"
    onnx.save(case.model(21), path, save_as_external_data=True, location="in.bin")
    convert(path).save(out := tmp_path / "out.onnx")
    assert out.stat().st_size < 4096
    np.testing.assert_allclose(run(out, case.feeds)[0], by_formula(case), atol=1e-4)
    (tmp_path / "in.bin").unlink()
    report = inspect_model(path)
    assert (report.blockers, report.op_counts["after"]["DequantizeLinear"]) == ([], 1)
