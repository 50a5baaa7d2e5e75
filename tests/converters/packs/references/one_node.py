"""onnxruntime on a single node, as an oracle that owes nothing to the product."""

import onnxruntime
from onnx import helper


def run_node(op_type, inputs, attrs, *, domain="", library=None):
    feeds = {f"in{i}": each for i, each in enumerate(inputs)}
    graph = helper.make_graph(
        [helper.make_node(op_type, list(feeds), ["y"], domain=domain, **attrs)],
        "one_node",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info("y")],
    )
    imports = [helper.make_opsetid(*each) for each in ({domain: 1} | {"": 21}).items()]
    options = onnxruntime.SessionOptions()
    if library:
        options.register_custom_ops_library(str(library))
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]
