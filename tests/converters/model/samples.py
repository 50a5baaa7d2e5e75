"""Small models with weights in every place that a model can keep them."""

import os

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from converters.model import read_model, stage, walk_tensors

SIZE = 1024


def values(seed, size=SIZE):
    return np.random.default_rng(seed).standard_normal(size).astype(np.float32)


def weight(name, seed, size=SIZE):
    return numpy_helper.from_array(values(seed, size), name)


def typed(name, dtype=TensorProto.FLOAT, shape=(SIZE,)):
    return helper.make_tensor_value_info(name, dtype, shape)


def model_of(nodes, inputs=("x",), outputs=("y",), initializers=(), functions=(), opset=17):
    def declared(items):
        return [typed(item) if isinstance(item, str) else item for item in items]

    graph = helper.make_graph(nodes, "main", declared(inputs), declared(outputs), initializers)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=imports, functions=functions, ir_version=10)


def simple_model(seed=0):
    nodes = [helper.make_node("Add", ["x", "w"], ["t"]), helper.make_node("Mul", ["t", "small"], ["y"])]
    return model_of(nodes, initializers=[weight("w", seed), weight("small", seed + 1, 1)])


def full_model():
    """Seven large tensors, and the things that other libraries drop."""
    node = helper.make_node
    then = helper.make_graph([node("Add", ["x", "inner"], ["a"])], "then", [], [typed("a")], [weight("inner", 1)])
    other = helper.make_graph([node("Constant", [], ["b"], value=weight("", 2))], "else", [], [typed("b")])
    body = [node("Constant", [], ["k"], value=weight("", 3)), node("Add", ["p", "k"], ["q"])]
    function = helper.make_function("local", "Shift", ["p"], ["q"], body, [helper.make_opsetid("", 17)])
    floats = helper.make_tensor("floats", TensorProto.FLOAT, [SIZE], values(4))
    doubles = helper.make_tensor("doubles", TensorProto.DOUBLE, [SIZE // 2], values(5, SIZE // 2))
    described = weight("w", 6)
    described.doc_string, described.data_location = "a weight", TensorProto.DEFAULT
    described.metadata_props.add(key="field", value="not ours")
    nodes = [
        node("Constant", [], ["c"], value=weight("", 7)),
        node("If", ["flag"], ["chosen"], then_branch=then, else_branch=other),
        node("Shift", ["chosen"], ["shifted"], domain="local"),
        node("Sum", ["shifted", "w", "c", "floats", "small", "sparse"], ["y"]),
    ]
    flag = numpy_helper.from_array(np.array(True), "flag")
    model = model_of(
        nodes, initializers=[described, floats, doubles, flag, weight("small", 8, 1)], functions=[function]
    )
    indices = numpy_helper.from_array(np.array([1, 5]), "indices")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(weight("sparse", 9, 2), indices, [SIZE]))
    return model


def shrunk(model, size):
    """The model with its large tensors cut short, so that random damage mostly hits its structure."""
    for tensor in walk_tensors(model):
        if tensor.dims[:] > [8]:
            tensor.dims[:] = [size]
            del tensor.float_data[size:], tensor.double_data[size:]
            if tensor.raw_data:
                tensor.raw_data = tensor.raw_data[: 4 * size]
    return model


def nested_model(depth):
    model = model_of([])
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["x"], output=[graph.output[0].name])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.append(typed(f"y{level}"))
    graph.node.add(op_type="Relu", input=["x"], output=[graph.output[0].name])
    return model


def save(model, path, external=False, **options):
    """Saves with onnx, leaving `model` as it is. The files are dated back, which spares the reader a short wait."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    if external:
        options = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True} | options
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(copy, path, save_as_external_data=external, **options)
    for file in path.parent.iterdir():
        os.utime(file, (1, 1))
    return path


def relocate(path, **entries):
    """Changes the external data entries of a saved model's initializers; None removes one."""
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        merged = {entry.key: entry.value for entry in tensor.external_data} | entries
        del tensor.external_data[:]
        for key, text in merged.items():
            if text is not None:
                tensor.external_data.add(key=key, value=text)
    path.write_bytes(model.SerializeToString())


def write(model, out, progress=None):
    with stage(model, out, progress) as staged:
        return staged.commit()


def copy_model(source, out):
    return write(read_model(source), out)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def cache_up(model_path, cache, repository="models--acme--net", shared=False):
    """Moves a model's folder into a Hugging Face cache, and gives the model's path there."""
    blobs, snapshot = cache / repository / "blobs", cache / repository / "snapshots" / "abc123" / "onnx"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(model_path.parent.iterdir())):
        blob = blobs / f"{number:040x}"
        if shared:
            stored = cache / "blobs" / f"{number:02x}" / f"{number:02x}{repository.encode().hex():0>62}"
            stored.parent.mkdir(parents=True, exist_ok=True)
            (cache / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
            blob.symlink_to(os.path.relpath(file.rename(stored), blobs))
        else:
            file.rename(blob)
        (snapshot / file.name).symlink_to(os.path.relpath(blob, snapshot))
    return snapshot / model_path.name
