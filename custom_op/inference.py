"""Runs an op's inference function, and gives it a context."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from custom_op._attr_values import thawed
from custom_op._lifetime import Ambient, Lease
from custom_op.context import NodeContext
from custom_op.dtypes import DataType
from custom_op.ir import CanonicalOp, Layout, Port, slots
from custom_op.shapes import UNKNOWN_RANK
from custom_op.tensors import Tensor, TensorDesc

_inferring = Ambient("get_infer_ctx() is only available inside an inference function")


def get_infer_ctx() -> "InferMetaContext":
    """The context of the inference function that is running."""
    context: InferMetaContext = _inferring.get()
    return context


class InferMetaContext(NodeContext[TensorDesc]):
    """A node as inference sees it. A slot is addressed by its port's name, and its index within a dynamic port."""

    def __init__(
        self,
        ir: CanonicalOp,
        inputs: Sequence[TensorDesc | None],
        attrs: Mapping[str, Any],
        layout: Layout,
        constant: Callable[[int], np.ndarray | None],
        node_name: str,
    ) -> None:
        super().__init__(ir, [None if desc is None else desc._frozen() for desc in inputs], attrs, layout, Lease())
        self._values = attrs
        self._constant = constant
        self._node_name = node_name
        self._input_slots = [(port.name, index) for port, index in slots(ir.inputs, layout.inputs)]
        self._output_slots = [(port.name, index) for port, index in slots(ir.outputs, layout.outputs)]
        self._inputs = [desc for group in self._ports for desc in group]
        self._written: dict[tuple[str, int], TensorDesc] = {}

    @property
    def node_name(self) -> str:
        self._lease.check()
        return self._node_name

    @property
    def inputs(self) -> list[tuple[str, int]]:
        """The connected inputs."""
        self._lease.check()
        return [slot for slot, desc in zip(self._input_slots, self._inputs, strict=True) if desc is not None]

    @property
    def outputs(self) -> list[tuple[str, int]]:
        self._lease.check()
        return list(self._output_slots)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The node's attributes, laid over the op's defaults."""
        self._lease.check()
        return MappingProxyType(
            {
                name: Tensor._lent(value, self._lease) if isinstance(value, np.ndarray) else thawed(value)
                for name, value in self._values.items()
            }
        )

    def input_desc(self, name: str, index: int = 0) -> TensorDesc | None:
        """Read-only; None for an absent optional input."""
        return self._inputs[self._position(self._input_slots, name, index, "input")]

    def output_desc(self, name: str, index: int = 0) -> TensorDesc:
        """Writable. It counts if the function returns None."""
        self._position(self._output_slots, name, index, "output")
        return self._written.setdefault((name, index), TensorDesc([UNKNOWN_RANK], DataType.DT_UNDEFINED))

    def constant(self, name: str, index: int = 0) -> np.ndarray | None:
        """A copy of the input's value, if that is known."""
        position = self._position(self._input_slots, name, index, "input")
        value = None if self._inputs[position] is None else self._constant(position)
        return None if value is None else np.array(value)

    def get_dynamic_output_num(self, ir_index: int) -> int:
        self._lease.check()
        if not 0 <= ir_index < len(self._ir.outputs):
            raise RuntimeError(f"there is no output port {ir_index}")
        return self._layout.outputs[ir_index]

    def _position(self, known: list[tuple[str, int]], name: str, index: int, side: str) -> int:
        self._lease.check()
        if (name, index) not in known:
            raise RuntimeError(f"{self._ir.op_type} has no {side} {(name, index)}; the node has {known}")
        return known.index((name, index))


def run_inference(function: Callable[..., Any], context: InferMetaContext) -> list[TensorDesc]:
    """The flat outputs. The function gets copies, which it may change and return."""
    ir = context._ir
    try:
        copies = [[desc and TensorDesc(desc.shape, desc.data_type) for desc in group] for group in context._ports]
        inputs = [group if port.is_dynamic else group[0] for port, group in zip(ir.inputs, copies, strict=True)]
        with _inferring.holding(context):
            result = function(*inputs, **context.attrs)
        per_port = zip(ir.outputs, _per_port(result, ir.outputs), context._layout.outputs, strict=True)
        return [desc for port, returned, count in per_port for desc in _descs(port, returned, count, context._written)]
    finally:
        context._invalidate()


def _per_port(result: Any, ports: Sequence[Port]) -> Sequence[Any]:
    if result is None:
        return [None] * len(ports)
    if not ports:
        raise TypeError(f"the op has no outputs, so its inference must return None, not {result!r}")
    if len(ports) == 1:
        wrapped = isinstance(result, tuple) and len(result) == 1  # as in `-> tuple[TensorDesc]`
        return result if wrapped and isinstance(result[0], list) == ports[0].is_dynamic else [result]
    if not isinstance(result, list | tuple) or len(result) != len(ports):
        raise TypeError(f"inference must return list/tuple for multiple outputs, here of {len(ports)}, not {result!r}")
    return result


def _descs(port: Port, returned: Any, count: int, written: Mapping[tuple[str, int], TensorDesc]) -> list[TensorDesc]:
    if returned is None:
        descs = [written.get((port.name, index)) for index in range(count)]
        if not all(descs):
            raise TypeError(f"output '{port.name}' must be TensorDesc, but none was returned or written to output_desc")
    elif port.is_dynamic and not isinstance(returned, list | tuple):
        raise TypeError(f"dynamic output '{port.name}' must be a list of TensorDesc, not {returned!r}")
    else:
        descs = list(returned) if port.is_dynamic else [returned]
    if len(descs) != count:
        raise TypeError(f"instance count mismatch for output '{port.name}': the node has {count}, not {len(descs)}")
    checked = [desc for desc in descs if isinstance(desc, TensorDesc)]
    if len(checked) != count:
        raise TypeError(f"output '{port.name}' must be TensorDesc, not {returned!r}")
    return checked
