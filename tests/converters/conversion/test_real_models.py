"""MiniLM as onnxruntime's optimizers leave it, and ONNX's own node tests."""

import json
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from converters import OnnxPluginError, convert
from converters.cli import main
from tests.models import run

pytestmark = pytest.mark.slow


def batches():
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 12))
    right = (np.arange(12) < [[12], [7], [3]]).astype(np.int64)
    for mask in (right, right[:, ::-1].copy()):
        yield {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": ids % 2}


def assert_close(actual, expected, share):
    assert np.abs(actual - expected).max() <= share * np.abs(expected).max()


@pytest.mark.parametrize(
    ("name", "flags", "share"),
    [
        ("minilm_transformers_opt", [], 2e-4),
        *(("minilm_transformers_opt", ["--opset", opset], 2e-4) for opset in ("13", "17", "23")),
        ("minilm_transformers_opt_mha", [], 2e-4),
        ("minilm_transformers_opt_fp16", [], 2e-2),
        ("minilm_session_extended", [], 2e-4),
    ],
)
def test_minilm(full_models, tmp_path, capsys, name, flags, share):
    source, output = full_models / f"{name}.onnx", tmp_path / "standard.onnx"
    assert main(["convert", str(source), "-o", str(output), "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["verification"]["status"] == "passed"
    model = onnx.load(output)
    onnx.checker.check_model(model, full_check=True)
    assert [each.domain for each in model.opset_import] == [""]
    assert output.stat().st_size <= 1.1 * source.stat().st_size
    for feeds in batches():
        assert_close(run(output, feeds)[0], run(source, feeds)[0], share)


def test_tract_runs_the_converted_model(full_models, tmp_path):
    import tract

    source, output = full_models / "minilm_transformers_opt.onnx", tmp_path / "standard.onnx"
    result = convert(source)
    result.save(output)
    model = tract.onnx().load(str(output)).into_model().into_runnable()
    for feeds in batches():
        outputs = model.run([feeds[value.name] for value in result.model.graph.input])
        assert_close(outputs[0].to_numpy(), run(source, feeds)[0], 2e-4)


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def test_standard_models_come_out_equal(node_cases):
    assert len(node_cases) >= 2228
    assert [case.name for case in node_cases if convert(case.model).model != case.model] == []


def test_raising_the_opset_keeps_the_node_tests_right(node_cases):
    """Wherever onnxruntime gets the expected result at a case's own opset, and has a kernel at the higher one."""

    def is_right(model, case):
        inputs, outputs = case.data_sets[0]
        feeds = {value.name: np.asarray(array) for value, array in zip(model.graph.input, inputs, strict=True)}
        pairs = zip(run(model, feeds), outputs, strict=True)
        return all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-3, 1e-5, equal_nan=True) for a, b in pairs)

    raised, wrong, refused = 0, [], []
    for case in node_cases:
        try:
            if case.model.opset_import[0].version >= 25 or not is_right(case.model, case):
                continue
        except Exception:
            continue
        try:
            wrong += [] if is_right(convert(case.model, opset=25).model, case) else [case.name]
            raised += 1
        except OnnxPluginError:
            refused.append(case.name)
        except Exception as error:
            wrong += [] if "NOT_IMPLEMENTED" in str(error) else [case.name]
    assert (wrong, refused) == ([], ["test_scan_sum"])
    assert raised > 800
