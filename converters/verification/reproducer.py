"""Saves the first wrong node as a model of its own, with the inputs on which its replacement failed."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from converters.model import stage
from converters.runtime.arrays import write_arrays
from converters.runtime.crossing import element_type
from converters.runtime.fitting import declared_shape
from converters.verification.node_check import Evidence, NodeCheck
from converters.verification.oracles import RECORDED, Values


def save_reproducer(stem: str | os.PathLike[str], check: NodeCheck, evidence: Evidence) -> tuple[Path, Path]:
    """The model's path and that of its inputs. Neither is a name that was taken."""
    change = check.change
    model = change.before.extract([change.node], change.outputs)
    graph = model.proto.graph
    types = {value.name: value.type for value in graph.value_info}
    for port in (*graph.input, *graph.output):
        value = evidence.values.get(port.name)
        if isinstance(value, np.ndarray):
            port.type.CopyFrom(helper.make_tensor_type_proto(element_type(value), _shape(check, port.name, value)))
        elif port.name in types:
            port.type.CopyFrom(types[port.name])
    del graph.value_info[:]
    feeds = {port.name: evidence.values[port.name] for port in graph.input}
    # Nothing else can run a node that a record judged, so its outputs go along, as a test_data_set folder.
    only_tensors = all(isinstance(value, np.ndarray) for value in (feeds | evidence.expected).values())
    record = evidence.expected if check.strongest == RECORDED and only_tensors else {}
    paths = _claim(Path(stem), folder=bool(record))
    try:
        if record:
            _write_test_data(paths[1], graph, feeds | record)
        else:
            write_arrays(paths[1], feeds)
        with stage(model, paths[0]) as staged:
            staged.commit()
    except BaseException:
        if record:
            shutil.rmtree(paths[1], ignore_errors=True)
        else:
            paths[1].unlink(missing_ok=True)
        raise
    return paths


def _write_test_data(folder: Path, graph: GraphProto, arrays: Values) -> None:
    for prefix, ports in (("input", graph.input), ("output", graph.output)):
        for number, port in enumerate(ports):
            tensor = numpy_helper.from_array(arrays[port.name], port.name)
            (folder / f"{prefix}_{number}.pb").write_bytes(tensor.SerializeToString())


def _shape(check: NodeCheck, name: str, value: np.ndarray) -> list[int | str | None]:
    """A size stays free where it was free in the model, so that the plugin is asked the same question again."""
    for scope in (check.change.before, check.change.after):
        kind = scope.declared(name)
        declared = None if kind is None else declared_shape(kind)
        if declared is not None and len(declared) == value.ndim:
            return [size if isinstance(dim, int) else dim for dim, size in zip(declared, value.shape, strict=True)]
    seen = check.shapes.get(name, [])
    return list(seen) if len(seen) == value.ndim else [None] * value.ndim


def _claim(stem: Path, folder: bool) -> tuple[Path, Path]:
    """Creating the inputs' file or folder reserves the pair of names."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    for count in itertools.count():
        name = f"{stem.name}.{count}" if count else stem.name
        model, inputs = stem.with_name(f"{name}.onnx"), stem.with_name(f"{name}.{'data' if folder else 'npz'}")
        if not os.path.lexists(model):
            with suppress(FileExistsError):
                if folder:
                    inputs.mkdir()
                else:
                    inputs.touch(exist_ok=False)
                break
    return model, inputs
