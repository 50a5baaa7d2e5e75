"""Saves the first wrong node as a model of its own, with the inputs on which its replacement failed."""

import itertools
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from onnx import helper

from converters.model import stage
from converters.runtime.arrays import write_arrays
from converters.runtime.crossing import element_type
from converters.runtime.fitting import declared_shape
from converters.verification.checks import NodeCheck
from converters.verification.oracles import Values


def save_reproducer(stem: str | os.PathLike[str], check: NodeCheck, values: Values) -> tuple[Path, Path]:
    """The model's path and that of its inputs. Neither is a name that was taken."""
    change = check.change
    model = change.before.extract([change.node], change.outputs)
    graph = model.proto.graph
    types = {value.name: value.type for value in graph.value_info}
    for port in (*graph.input, *graph.output):
        value = values.get(port.name)
        if isinstance(value, np.ndarray):
            port.type.CopyFrom(helper.make_tensor_type_proto(element_type(value), _shape(check, port.name, value)))
        elif port.name in types:
            port.type.CopyFrom(types[port.name])
    del graph.value_info[:]
    paths = _claim(Path(stem))
    try:
        write_arrays(paths[1], {port.name: values[port.name] for port in graph.input})
        with stage(model, paths[0]) as staged:
            staged.commit()
    except BaseException:
        paths[1].unlink(missing_ok=True)
        raise
    return paths


def _shape(check: NodeCheck, name: str, value: np.ndarray) -> list[int | str | None]:
    """A size stays free where it was free in the model, so that the plugin is asked the same question again."""
    for scope in (check.change.before, check.change.after):
        kind = scope.declared(name)
        declared = None if kind is None else declared_shape(kind)
        if declared is not None and len(declared) == value.ndim:
            return [size if isinstance(dim, int) else dim for dim, size in zip(declared, value.shape, strict=True)]
    seen = check.shapes.get(name, [])
    return list(seen) if len(seen) == value.ndim else [None] * value.ndim


def _claim(stem: Path) -> tuple[Path, Path]:
    """Creating the inputs' file reserves the pair of names."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    for count in itertools.count():
        name = f"{stem.name}.{count}" if count else stem.name
        model, inputs = stem.with_name(f"{name}.onnx"), stem.with_name(f"{name}.npz")
        if not os.path.lexists(model):
            with suppress(FileExistsError):
                inputs.touch(exist_ok=False)
                break
    return model, inputs
