"""A custom op as the engine uses it: its canonical IR, with its inference and kernel held to it."""

import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from custom_op import _bridge
from custom_op.backends import OpBackend, kernels_of
from custom_op.context import EagerOpExecutionContext, HostCpuOpExecutionContext
from custom_op.dtypes import DataType
from custom_op.errors import (
    BindingError,
    OnnxPluginError,
    PluginError,
    RunError,
    definition_site,
    describe,
    failure_site,
)
from custom_op.inference import InferMetaContext, run_inference
from custom_op.ir import DOMAIN, CanonicalOp, Layout, Port, TensorType, shapes_agree, slot_name, slots
from custom_op.proto import OpProtoDescriptor
from custom_op.registry import OpImplDescriptor
from custom_op.shapes import UNKNOWN_RANK, from_dims, to_dims
from custom_op.tensors import TensorDesc


class CustomOp:
    """Inputs and outputs are flat, in port order, with None for an absent optional input.

    Errors name the op and the plugin's line; naming the node is left to the caller.
    """

    def __init__(
        self, ir: CanonicalOp, site: str, rule: OpProtoDescriptor | None, kernel: OpImplDescriptor | None
    ) -> None:
        self.ir = ir
        self.site = site
        self.has_inference = rule is not None
        backends = {} if kernel is None else kernels_of(kernel.cls)
        self.has_kernel = bool(backends)
        self._context_class = HostCpuOpExecutionContext if OpBackend.HOST in backends else EagerOpExecutionContext
        self.kernel_site = None if kernel is None else kernel.site
        self._rule = rule
        # A rule for a header's op has its own names for the ports, and may leave out attributes.
        self._rule_ir = ir if rule is None or ir.origin != "header" else rule.canonical()
        self._kernel = kernel
        self._instance: object = None
        self._answers: dict[str, tuple[object, list[TensorType]]] = {}
        self._lock = threading.Lock()
        self._ir_meta = {
            "op_type": ir.op_type,
            "inputs": [{"name": port.name, "kind": int(port.kind)} for port in ir.inputs],
            "attrs": [{"name": attr.name, "type": attr.type} for attr in ir.attrs],
            "outputs": [{"name": port.name, "kind": int(port.kind)} for port in ir.outputs],
        }

    def infer(
        self,
        inputs: Sequence[TensorType | None],
        attrs: Mapping[str, Any],
        layout: Layout,
        *,
        constant: Callable[[int], np.ndarray | None] = lambda _: None,
        node_name: str = "",
    ) -> list[TensorType]:
        """Checks the inputs too. With no rule, shapes are unknown, and dtypes too unless the ports fix them."""
        symbols = self.ir.check_inputs(inputs, layout)
        attrs = self.ir.bind_attrs(attrs)
        outputs = list(slots(self.ir.outputs, layout.outputs))
        if self._rule is None:
            return [TensorType(_fixed_dtype(port, symbols), None) for port, _ in outputs]
        rule = self._rule.infer_func
        descs = [None if value is None else self._desc(value) for value in inputs]
        attrs = {attr.name: attrs.get(attr.name) for attr in self._rule_ir.attrs}

        def ask(descs: Sequence[TensorDesc | None]) -> list[TensorType]:
            context = InferMetaContext(self._rule_ir, descs, attrs, layout, constant, node_name)
            return [_tensor_type(desc) for desc in run_inference(rule, context)]

        try:
            results = _true_at_any_rank(ask, descs)
            for (port, index), (dtype, _) in zip(outputs, results, strict=True):
                if not port.accepts(dtype):
                    raise TypeError(f"output {slot_name(port, index)} cannot be {dtype}")
                if dtype is not None and port.symbol in symbols and dtype != symbols[port.symbol]:
                    raise TypeError(
                        f"output {slot_name(port, index)} is {dtype}, "
                        f"but shares its dtype with an input that is {symbols[port.symbol]}"
                    )
        except OnnxPluginError:
            raise  # a Decline, or a weight that could not be read
        except Exception as error:
            if self.ir.origin == "library":
                raise BindingError(f"{self.ir.op_type}: {error}") from error
            site = failure_site(error, definition_site(rule))
            raise PluginError(f"the inference of {self.ir.op_type} failed at {site}: {describe(error)}") from error
        return results

    def run(
        self, inputs: Sequence[np.ndarray | None], attrs: Mapping[str, Any], layout: Layout, *, node_name: str = ""
    ) -> list[np.ndarray]:
        """The outputs are checked against inference, and share no memory with the inputs."""
        op_type = self.ir.op_type
        if self._kernel is None or not self.has_kernel:
            own = f", domain={self.ir.domain!r}" * (self.ir.domain != DOMAIN)
            raise RunError(
                f"the custom op {op_type} has no kernel; write one with @numpy_kernel(op_type={op_type!r}{own}) "
                "and pass its file with --plugins"
            )
        if not all(isinstance(array, np.ndarray | np.generic | None) for array in inputs):
            raise BindingError(f"{op_type} takes only tensors, not sequences or maps")
        types = [None if array is None else TensorType(_dtype_of(array), array.shape) for array in inputs]
        bound = self.ir.bind_attrs(attrs)
        expected = self._expected(inputs, types, bound, layout, node_name)
        outputs = self._execute(self._kernel, inputs, bound, layout)
        ports = slots(self.ir.outputs, layout.outputs)
        return [
            self._checked(port, index, output, inferred)
            for (port, index), output, inferred in zip(ports, outputs, expected, strict=True)
        ]

    def _checked(self, port: Port, index: int, output: np.ndarray | None, inferred: TensorType) -> np.ndarray:
        if output is not None and port.accepts(output.dtype) and inferred.admits(output):
            return output
        where, name = f"the kernel of {self.ir.op_type} at {self.kernel_site}", slot_name(port, index)
        if output is None:
            raise PluginError(f"{where} did not produce the output {name}")
        dtypes = (port.dtypes or ["any dtype"]) if inferred.dtype is None else [inferred.dtype]
        shape = "" if inferred.shape is None else f" {to_dims(inferred.shape)}"
        raise PluginError(
            f"{where} produced {output.dtype} {list(output.shape)} for the output {name}, "
            f"but its inference gives {' or '.join(map(str, dtypes))}{shape}"
        )

    def _expected(
        self,
        inputs: Sequence[np.ndarray | None],
        types: Sequence[TensorType | None],
        attrs: Mapping[str, Any],
        layout: Layout,
        node_name: str,
    ) -> list[TensorType]:
        """Inference for a run. A node's last answer stands while its types do, unless the rule read a value."""
        question = types, layout, pickle.dumps(attrs)  # an attribute may be an array, which `==` cannot compare
        if (known := self._answers.get(node_name)) is not None and known[0] == question:
            return known[1]
        read: list[int] = []

        def constant(index: int) -> np.ndarray | None:
            read.append(index)
            return inputs[index]

        expected = self.infer(types, attrs, layout, constant=constant, node_name=node_name)
        if not read:
            self._answers[node_name] = question, expected
        return expected

    def _execute(
        self, kernel: OpImplDescriptor, inputs: Sequence[np.ndarray | None], attrs: Mapping[str, Any], layout: Layout
    ) -> list[np.ndarray | None]:
        try:
            with self._lock:
                if self._instance is None:
                    kernel.validate(self._ir_meta)
                    self._instance = kernel.cls()
            context = self._context_class(self.ir, inputs, attrs, layout)
            try:
                _bridge.execute(self._instance, None, self._ir_meta, context)
            finally:
                context._invalidate()
        except Exception as error:
            site = failure_site(error, kernel.site)
            raise PluginError(f"the kernel of {self.ir.op_type} failed at {site}: {describe(error)}") from error
        return context._results()

    def _desc(self, value: TensorType) -> TensorDesc:
        try:
            data_type = DataType.DT_UNDEFINED if value.dtype is None else DataType.from_numpy(value.dtype)
        except ValueError as error:
            raise BindingError(f"{self.ir.op_type} cannot take a {value.dtype} input: {error}") from error
        return TensorDesc(to_dims(value.shape), data_type)


def _true_at_any_rank(
    ask: Callable[[Sequence[TensorDesc | None]], list[TensorType]], descs: Sequence[TensorDesc | None]
) -> list[TensorType]:
    """A rule's answer, without the shapes that rest on taking an unknown rank for rank 1.

    `[*x.dims[:-1], 8]` makes `[8]` of `[-2]`, and a runtime would fold that into the model. A true answer also holds
    for matrices, so the rule is asked about those too.
    """

    def as_matrix(desc: TensorDesc | None) -> TensorDesc | None:
        if desc is None or desc.dims != [UNKNOWN_RANK]:
            return desc
        return TensorDesc(to_dims((None, None)), desc.data_type)

    results = ask(descs)
    if all(result.shape is None for result in results) or (matrices := list(map(as_matrix, descs))) == list(descs):
        return results
    try:
        others = ask(matrices)
    except Exception:
        return results  # the op takes no matrices, so the rule knows its ranks
    return [
        result if shapes_agree(result.shape, other.shape) else TensorType(result.dtype, None)
        for result, other in zip(results, others, strict=True)
    ]


def _fixed_dtype(port: Port, symbols: Mapping[str, np.dtype[Any]]) -> np.dtype[Any] | None:
    if port.symbol is not None and port.symbol in symbols:
        return symbols[port.symbol]
    return port.dtypes[0] if port.dtypes is not None and len(port.dtypes) == 1 else None


def _tensor_type(desc: TensorDesc) -> TensorType:
    dtype = None if desc.data_type is DataType.DT_UNDEFINED else desc.data_type.to_numpy()
    return TensorType(dtype, from_dims(desc.dims))


def _dtype_of(array: np.ndarray) -> np.dtype[Any]:
    return np.dtype(object) if array.dtype.kind in "SUT" else array.dtype
