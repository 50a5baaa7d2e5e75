"""One node with its inputs: what the strategies draw and the checks take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TypeProto, helper, numpy_helper

from converters.runtime.marshalling import element_type, outgoing
from converters.scaffold.literals import source_of
from custom_op.ir import CanonicalOp, Layout
from custom_op.stored import encode_attributes, write_ops
from onnx_plugin.node import read_attributes
from onnx_plugin.semantics.schemas import LOWEST_OPSET


@dataclass(frozen=True, eq=False)
class Weight:
    """An input that is an initializer, so that a plugin can read its value."""

    array: Any

    def __repr__(self) -> str:
        return f"Weight({source_of(self.array)})"


@dataclass(frozen=True, eq=False)
class NodeCase:
    """A node, and values to run it on.

    An input is an array (a graph input), a `Weight`, or None (absent). An attribute that is None is left out.
    `outputs` is a count, or one entry per slot: False omits it, True keeps it, and a dtype also declares its type.
    `version` is that of the domain: by default 1, or the model's opset for the default domain.
    `counts` says how many slots each dynamic port of a custom op takes, where that is not plain.
    """

    op_type: str
    inputs: Sequence[Any] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: int | Sequence[Any] = 1
    domain: str = "com.microsoft"
    version: int | None = None
    counts: Mapping[str, int] = field(default_factory=dict)

    @property
    def arrays(self) -> list[np.ndarray | None]:
        values = (each.array if isinstance(each, Weight) else each for each in self.inputs)
        return [None if value is None else np.asarray(value) for value in values]

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        """The graph inputs of `model()`. Input i is named `x<i>`, and output i `y<i>`."""
        return {
            f"x{index}": np.asarray(each)
            for index, each in enumerate(self.inputs)
            if each is not None and not isinstance(each, Weight)
        }

    @property
    def given_attrs(self) -> dict[str, Any]:
        return {name: value for name, value in self.attrs.items() if value is not None}

    @property
    def slots(self) -> list[Any]:
        return [True] * self.outputs if isinstance(self.outputs, int) else list(self.outputs)

    def model(self, opset: int = LOWEST_OPSET, *, dynamic: bool = False, ir: CanonicalOp | None = None) -> ModelProto:
        """The one-node model. With `dynamic`, no graph input has a fixed size. A custom op needs its `ir`."""
        domain = "" if self.domain == "ai.onnx" else self.domain
        node = NodeProto(op_type=self.op_type, domain=domain, name=self.op_type)
        graph = GraphProto(name="case")
        for index, (given, array) in enumerate(zip(self.inputs, self.arrays, strict=True)):
            name = "" if array is None else f"x{index}"
            node.input.append(name)
            if isinstance(given, Weight) and array is not None:
                graph.initializer.append(numpy_helper.from_array(_storable(array), name))
            elif array is not None:
                shape = [f"{name}_{axis}" for axis in range(array.ndim)] if dynamic else array.shape
                graph.input.add(name=name, type=helper.make_tensor_type_proto(element_type(array), shape))
        while node.input and not node.input[-1] and ir is None:
            node.input.pop()
        for index, slot in enumerate(self.slots):
            node.output.append("" if slot is None or slot is False else f"y{index}")
            if node.output[-1]:
                graph.output.add(name=node.output[-1], type=_declared(slot))
        if ir is None:
            node.attribute.extend(_attribute(name, value) for name, value in self.given_attrs.items())
        else:
            node.attribute.extend(encode_attributes(ir, self.given_attrs, layout_of(self, ir)))
        graph.node.append(node)
        versions = {"": opset, domain: self.version or (1 if domain else opset)}
        imports = [helper.make_opsetid(*entry) for entry in versions.items()]
        ir_version = max(helper.find_min_ir_version_for(imports, ignore_unknown=True), 4)
        model = helper.make_model(graph, opset_imports=imports, ir_version=ir_version)
        if ir is not None and domain == ir.domain and ir.origin != "standard":
            write_ops(model, [ir])
        return model

    def __repr__(self) -> str:
        """Python that rebuilds the case, as long as its arrays are small."""
        parts = [repr(self.op_type), f"inputs={source_of(list(self.inputs))}"]
        parts += [f"attrs={source_of(self.given_attrs)}"] if self.given_attrs else []
        parts += [f"outputs={source_of(self.outputs)}"] if self.slots != [True] else []
        parts += [f"domain={self.domain!r}"]
        parts += [f"{name}={value!r}" for name in ("version", "counts") if (value := getattr(self, name))]
        return f"NodeCase({', '.join(parts)})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # hypothesis would otherwise print the fields its own way


def stored_attrs(case: NodeCase) -> dict[str, Any]:
    """The attributes as a callback gets them from a file: floats rounded, booleans as integers."""
    return read_attributes(NodeProto(attribute=[_attribute(*item) for item in case.given_attrs.items()]))


def layout_of(case: NodeCase, ir: CanonicalOp) -> Layout:
    return ir.layout(len(case.inputs), len(case.slots), case.counts)


def _storable(array: np.ndarray) -> np.ndarray:
    return outgoing(array) if array.dtype.kind in "SU" else array


def _declared(slot: Any) -> TypeProto | None:
    if isinstance(slot, bool | np.bool_):
        return None
    return helper.make_tensor_type_proto(element_type(np.empty(0, slot)), None)


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, numpy_helper.from_array(_storable(value)))
    if isinstance(value, list | tuple) and not value:
        return helper.make_attribute(name, [], attr_type=AttributeProto.INTS)
    if isinstance(value, list | tuple) and isinstance(value[0], np.ndarray):
        return helper.make_attribute(name, [numpy_helper.from_array(_storable(item)) for item in value])
    return helper.make_attribute(name, value.item() if isinstance(value, np.generic) else value)
