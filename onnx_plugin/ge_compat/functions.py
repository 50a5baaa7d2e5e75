"""The functions of `ge.es.*`, one per op.

A name is looked up when its function is called, not when it is imported: the op may come from a plugin file that
loads later, or from a header.
"""

import functools
import inspect
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from custom_op._scope import current_registry
from custom_op.errors import BindingError
from custom_op.ir import DOMAIN, by_port
from custom_op.operators import CustomOp, list_ops
from onnx_plugin.builder.core import Builder
from onnx_plugin.builder.custom import emit_custom
from onnx_plugin.builder.values import Value
from onnx_plugin.ge_compat.ops import OPS
from onnx_plugin.ge_compat.pattern_ops import trace_op


def known_names() -> list[str]:
    return sorted({*OPS, *(op.ir.op_type for op in list_ops(current_registry()) if op.ir.domain == DOMAIN)})


@functools.cache
def op_function(op_type: str) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        op = next(_builders([*args, *keywords.values()]), None)
        if op is None:
            raise BindingError(f"{op_type} needs a TensorHolder among its inputs, or the GraphBuilder first")
        args = args[1:] if args and args[0] is op else args
        keywords.pop("owner_builder", None)
        custom = op._site.find_op(op_type)
        # A header's op that nobody can run gives way to a standard form, which can be verified.
        if custom is not None and (custom.has_inference or custom.has_kernel or op_type not in OPS):
            return (_call_custom if op._site.trace is None else _trace_custom)(op, custom, args, keywords)
        if op_type not in OPS:
            raise BindingError(
                f"Graph Engine's {op_type} has no mapping here; define it with register_op, pass its header with "
                "--op-headers, or emit standard ONNX ops with the builder's methods"
            )
        try:
            inspect.signature(OPS[op_type]).bind(op, *args, **keywords)
        except TypeError as error:
            names = list(inspect.signature(OPS[op_type]).parameters)[1:]
            raise BindingError(f"Graph Engine's {op_type} takes ({', '.join(names)}): {error}") from None
        return OPS[op_type](op, *args, **keywords) if op._site.trace is None else trace_op(op, op_type, args, keywords)

    call.__name__ = call.__qualname__ = op_type
    return call


def _builders(arguments: Sequence[Any]) -> Iterator[Builder]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _builders(argument)
        elif isinstance(argument, Builder | Value):
            yield argument if isinstance(argument, Builder) else argument._op


def _call_custom(op: Builder, custom: CustomOp, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """`Op(<inputs>, <the count of each dynamic output>, *, <attributes>)`."""
    ir = custom.ir
    counted = [port.name for port in ir.outputs if port.is_dynamic]
    names = [port.name for port in ir.inputs] + [f"{name}_num" for name in counted]
    if len(args) > len(names):
        raise BindingError(f"{ir.op_type} takes ({', '.join(names)}) by position, but was given {len(args)} arguments")
    given = [*args, *(keywords.pop(name, None) for name in names[len(args) :])]
    inputs: list[Any] = []
    counts = {}
    for port, value in zip(ir.inputs, given, strict=False):
        if port.is_dynamic and not isinstance(value, list | tuple):
            raise BindingError(f"the dynamic input '{port.name}' of {ir.op_type} takes a list, not {value!r}")
        if port.is_dynamic:
            counts[port.name] = len(value)
        inputs += value if port.is_dynamic else [value]
    for name, count in zip(counted, given[len(ir.inputs) :], strict=True):
        if type(count) is not int or count < 0:
            raise BindingError(f"{ir.op_type} needs {name}_num, the number of its outputs '{name}', not {count!r}")
        counts[name] = count
    layout = ir.layout(len(inputs), 0, counts)
    groups = by_port(emit_custom(op, custom, inputs, keywords, layout), layout.outputs)
    results = [group if port.is_dynamic else group[0] for port, group in zip(ir.outputs, groups, strict=True)]
    if len(results) < 2:
        return results[0] if results else None
    return _output_class(ir.op_type, tuple(port.name for port in ir.outputs))(*results)


def _trace_custom(op: Builder, custom: CustomOp, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    ir = custom.ir
    results = getattr(op.custom, ir.op_type)(*args, **keywords)
    assert op._site.trace is not None
    op._site.trace.nodes[-1].free = [each.name for each in ir.attrs]
    return _output_class(ir.op_type, tuple(each.name for each in ir.outputs))(*results) if ir.outputs[1:] else results


@functools.cache
def _output_class(op_type: str, names: tuple[str, ...]) -> Any:
    return namedtuple(f"{op_type}Output", names, rename=True)
