"""Small models for tests, and onnxruntime as the judge of what they compute."""

import numpy as np
import onnx
import onnxruntime

from converters import convert


def parse(text, opset=17, functions="", **domains):
    """A graph in ONNX's text syntax. Domain `acme` is imported at version 1, and the nodes are named n0, n1..."""
    imports = {"": opset, "acme": 1, "com.microsoft": 1, **domains}
    listed = ", ".join(f'"{domain}": {version}' for domain, version in imports.items() if version)
    ir_version = max(4, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset or 28)], True))
    header = f"<ir_version: {max(ir_version, 10) if functions else ir_version}, opset_import: [{listed}]>"
    model = onnx.parser.parse_model(f"{header} graph {text} {functions}")
    for index, node in enumerate(model.graph.node):
        node.name = f"n{index}"
    return model


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def random_feeds(model, seed=0):
    rng = np.random.default_rng(seed)
    feeds = {}
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else 3 for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        values = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feeds[value.name] = np.asarray(values, dtype)
    return feeds


def assert_same(actual, expected, tolerance=1e-5):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def converted(model, **options):
    """The converted model, which must be valid."""
    result = convert(model, **options).model
    onnx.checker.check_model(result, full_check=True)
    return result


def op_types(model):
    return [node.op_type for node in model.graph.node]
