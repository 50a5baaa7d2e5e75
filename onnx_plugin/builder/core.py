"""`Builder`: the `op` of a decomposition."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, overload

import numpy as np

from custom_op.errors import BindingError
from custom_op.ir import DOMAIN
from onnx_plugin.builder import standard
from onnx_plugin.builder.domains import Domain
from onnx_plugin.builder.graph import Block, Graph, Step
from onnx_plugin.builder.literals import literal_facts, mixed_list
from onnx_plugin.builder.site import Site
from onnx_plugin.builder.values import Value
from onnx_plugin.declining import Decline
from onnx_plugin.semantics.facts import INT64, UNKNOWN, Facts, as_dtype, bits_of, constant_facts, facts_of
from onnx_plugin.semantics.schemas import newest_op


class StandardOp(Protocol):
    """One Value comes back, or a tuple when `outputs=` is given or the op always has several."""

    @overload
    def __call__(self, *inputs: Any, outputs: int, **attrs: Any) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, *inputs: Any, **attrs: Any) -> Value: ...


class Builder:
    """`op.Name(...)` emits a standard op in its newest form, whatever the opset; `op.custom.Name(...)` a custom one."""

    _value_class = Value

    def __init__(self, site: Site) -> None:
        self._site = site
        self._blocks = [Block()]
        self._inputs: dict[int, Value] = {}

    def __getattr__(self, op_type: str) -> StandardOp:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        ir = newest_op(op_type)
        if self._site.trace is not None:
            return functools.partial(self._site.trace.call, self, "", op_type, ir)
        return functools.partial(standard.call, self, op_type)

    @property
    def custom(self) -> Domain:
        return Domain(self, DOMAIN)

    def domain(self, name: str) -> Domain:
        """The ops of a domain: your custom ones, or a vendor's that onnxruntime or a `@reference` knows."""
        return Domain(self, name)

    @property
    def opset(self) -> int:
        """The opset of the output model, as far as it is known; a later node may still raise it."""
        return max(self._site.opset, self._site.lowest_opset)

    @property
    def used_outputs(self) -> tuple[bool, ...]:
        """For each output of the node, whether anything reads it."""
        return self._site.used_outputs

    @property
    def named_outputs(self) -> tuple[bool, ...]:
        """For each output of the node, whether it has a name, read or not. Some kernels go by that."""
        return self._site.named_outputs

    @property
    def declared_dtypes(self) -> tuple[np.dtype[Any] | None, ...]:
        """For each output of the node, the dtype that the model declares, if it does. Exporters may disagree."""
        return tuple(map(self._site.declared_dtype, range(len(self.used_outputs))))

    def read_by(self, output: int = 0) -> frozenset[str]:
        """The ops that read an output of the node, each as `domain::op_type`."""
        return self._site.read_by(output)

    def target_takes(self, op_type: str, dtype: Any, opset: int | None = None) -> bool:
        """Whether the target has a standard op for this dtype, and allows the output's opset or the one given."""
        return self._site.target_takes(op_type, as_dtype(dtype), opset or self._site.opset)

    def require_opset(self, opset: int) -> None:
        """Raise the output's opset to this one, if it is lower."""
        self._require(opset, "the plugin")

    def warn(self, message: str) -> None:
        """Put a warning in the conversion's report, once for all nodes."""
        self._site.warnings.append(f"warns: {message}")

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """An array keeps its dtype; Python floats are float32 and ints int64, unless `dtype` says otherwise."""
        dtype = None if dtype is None else as_dtype(dtype)
        if isinstance(value, list | tuple) and any(isinstance(item, Value) for item in value):
            return mixed_list(self, value, dtype)
        return self._value(literal_facts(value, dtype, self._site.store), self._root)

    def dims(self, x: Value, start: int = 0, end: int | None = None) -> Value:
        """The sizes `x.shape[start:end]`, as an int64 vector."""
        if x.shape is not None and all(isinstance(size, int) for size in x.shape[start:end]):
            return self.constant(x.shape[start:end], INT64)
        if start == 0 and end is None:
            return x._sizes()
        bounds = [start], [np.iinfo(np.int64).max if end is None else end]
        return self._once((x, "dims", start, end), lambda: self.Slice(x._sizes(), *bounds))

    def reinterpret(self, weight: Value, dtype: Any, shape: Sequence[int]) -> Value:
        """A constant's bytes as another dtype and shape, such as packed uint8 as uint4. They are not read."""
        constant, wanted, dims = weight._facts.constant, as_dtype(dtype), tuple(map(int, shape))
        if constant is None or weight.dtype is None:
            raise Decline(f"{weight._source or 'the weight'!r} must be a constant")
        before = math.prod(constant.tensor.dims) * bits_of(weight.dtype)
        if -(-before // 8) != -(-math.prod(dims) * bits_of(wanted) // 8) or min(dims, default=0) < 0:
            raise BindingError(f"{weight!r} does not have the bytes of {wanted} {list(dims)}")
        return self._value(constant_facts(constant.reinterpreted(wanted, dims)), self._root)

    @property
    def _root(self) -> Block:
        if not self._blocks:
            raise RuntimeError("this builder has already built its graph; make a new one")
        return self._blocks[0]

    def _require(self, opset: int, why: str) -> None:
        if opset > self._site.opset:
            self._site.opset, self._site.opset_reason = max(opset, self._site.lowest_opset), why

    def _value(self, facts: Facts, block: Block, source: str | None = None) -> Value:
        return self._value_class(self, facts, block, source)

    def _input(self, index: int) -> Value:
        """The node's input. One that the node lacks counts as `None` wherever it is used."""
        if index not in self._inputs:
            given = self._site.inputs[index] if index < len(self._site.inputs) else None
            name, facts = given or ("" if self._site.trace is None else f"input {index}", facts_of(UNKNOWN))
            self._inputs[index] = self._value(facts, self._root, name)
            self._site.taken.add(index)
        return self._inputs[index]

    def _untyped_input(self) -> Value:
        """The input to blame when a dtype turns out to be `None`."""
        untyped = (each for each in self._inputs.values() if each._source and each.dtype is None)
        return next(untyped, self._value(facts_of(UNKNOWN), self._root))

    def _own(self, given: Any) -> Any:
        """An argument, checked to be usable here."""
        if not isinstance(given, Value):
            return given
        if given._op is not self or given._block not in self._blocks:
            self._root  # noqa: B018 - a finished builder has the better message
            raise BindingError(f"{given!r} belongs to another builder, or to a body that has ended")
        return None if given._source == "" else given

    def _once(self, key: tuple[Hashable, ...], emit: Callable[[], Value]) -> Value:
        """Emit a step only if no enclosing block has it already. The key starts with the Value that it reads."""
        plain = (id(key[0]), *key[1:])
        for block in self._blocks:
            if plain in block.shared:
                return block.shared[plain]
        value = self._blocks[-1].shared[plain] = emit()
        return value

    def _record(
        self, op_type: str, opset: int, inputs: Sequence[Value | None], facts: Sequence[Facts], *rest: Any
    ) -> list[Value]:
        block = self._blocks[-1] if self._blocks else self._root
        outputs = [self._value(each, block) for each in facts]
        block.steps.append(Step(op_type, opset, inputs, outputs, *rest))
        return outputs

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        self._blocks.append(block)
        try:
            yield
        finally:
            self._blocks.pop()


def node_inputs(op: Builder) -> list[Value | None]:
    return [each and op._input(index) for index, each in enumerate(op._site.inputs)]


def finish_graph(op: Builder, name: str, outputs: Sequence[Value | None]) -> Graph:
    """What the builder has emitted. It can emit nothing after this."""
    owned = [op._own(each) for each in outputs]
    # An input that is returned as it is gets copied by an Identity, and the oldest one takes only tensors.
    owned = [op.Identity(x) if x is not None and x._source and isinstance(x._facts.type, bytes) else x for x in owned]
    graph = Graph(name, op._root, op._inputs, owned)
    op._blocks.clear()
    return graph
