"""make_model.py chain PATH NODES, or make_model.py inline|external PATH BYTES"""

import math
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS = 48
FILLERS = ("Add", "Relu", "Mul", "Tanh", "Sub", "Neg", "LeakyRelu", "Add", "Sigmoid")


def empty_model(width: int, steps: int, opset: int) -> onnx.ModelProto:
    ends = [helper.make_tensor_value_info(f"v{step}", TensorProto.FLOAT, ["batch", width]) for step in (0, steps)]
    bias = numpy_helper.from_array(np.linspace(-1, 1, width, dtype=np.float32), "bias")
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([], "benchmark", ends[:1], ends[1:], [bias])
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def add_step(model: onnx.ModelProto, op_type: str, *operands: str) -> None:
    step = len(model.graph.node)
    node = model.graph.node.add(
        op_type=op_type, name=f"n{step}", input=[f"v{step}", *operands], output=[f"v{step + 1}"]
    )
    if op_type == "BiasGelu":
        node.domain = "com.microsoft"
    if op_type == "LeakyRelu":
        node.attribute.append(helper.make_attribute("alpha", 0.1))


def chain(count: int) -> onnx.ModelProto:
    """At opset 20, which has Gelu, so that the peer's rewrite is two nodes. Each BiasGelu has a bias of its own."""
    model, rng = empty_model(8, count, opset=20), np.random.default_rng(0)
    for step in range(count):
        op_type = ("BiasGelu", *FILLERS)[step % 10]
        if op_type == "BiasGelu":
            bias = numpy_helper.from_array(rng.standard_normal(8, np.float32), f"bias{step}")
            model.graph.initializer.append(bias)
            add_step(model, op_type, bias.name)
        else:
            add_step(model, op_type, *["bias"] * (op_type in ("Add", "Mul", "Sub")))
    return model


def layers(size: int, data_file: Path | None) -> onnx.ModelProto:
    """Square matrices of `size` bytes in all, each followed by a BiasGelu."""
    width = max(4, math.isqrt(size // LAYERS // 4))
    model = empty_model(width, 2 * LAYERS, opset=17)
    matrix = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(math.sqrt(width))
    for layer in range(LAYERS):
        add_step(model, "MatMul", f"w{layer}")
        add_step(model, "BiasGelu", "bias")
        tensor = model.graph.initializer.add(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=matrix.shape)
        data = np.roll(matrix, layer).tobytes()
        if data_file is None:
            tensor.raw_data = data
            continue
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": data_file.name, "offset": layer * len(data), "length": len(data)}.items():
            tensor.external_data.add(key=key, value=str(value))
        with data_file.open("ab") as file:
            file.write(data)
    return model


if __name__ == "__main__":
    kind, path, amount = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    made = (
        chain(amount) if kind == "chain" else layers(amount, path.with_suffix(".bin") if kind == "external" else None)
    )
    path.write_bytes(made.SerializeToString())
