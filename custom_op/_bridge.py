"""The calls through which a host finds, checks and runs custom ops. It may pass contexts of its own."""

import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from custom_op._ir_types import AttrType, InputType, OutputType
from custom_op._signatures import ATTR_ANNOTATIONS, is_legacy
from custom_op.backends import OpBackend, bound_execute
from custom_op.bootstrap import MODULE_PREFIX, load_custom_op_plugins
from custom_op.context import executing
from custom_op.inference import InferMetaContext, run_inference
from custom_op.ir import Attribute, CanonicalOp, Layout, Port
from custom_op.proto import get_registered_op_proto_by_op_type, get_registered_op_proto_dicts
from custom_op.registry import OpImplDescriptor, get_registered_op_impl_by_descriptor_key, get_registered_op_impl_dicts

IrMeta = Mapping[str, Any]

_GETTERS = {name: "get_" + name.removeprefix("VT_").lower() for name in ATTR_ANNOTATIONS}
_GETTERS |= {AttrType.STRING: "get_str", AttrType.LIST_STRING: "get_list_str"}


@dataclass
class _OpImplHolder:
    descriptor_key: str
    instance_id: str
    instance: object


_OP_IMPL_HOLDERS: dict[str, _OpImplHolder] = {}
_lock = threading.RLock()


def load_and_get_op_impl_descriptors() -> list[dict[str, Any]]:
    return load_and_get_op_descriptors()["impls"]


def load_and_get_op_descriptors() -> dict[str, list[dict[str, Any]]]:
    load_custom_op_plugins()
    return {"protos": get_registered_op_proto_dicts(), "impls": get_registered_op_impl_dicts()}


def validate_op_impl_descriptor(descriptor_key: str, ir_meta: IrMeta | None) -> bool:
    _descriptor(descriptor_key).validate(ir_meta)
    return True


def create_op_impl_holder(instance_id: str, descriptor_key: str) -> bool:
    descriptor = _descriptor(descriptor_key)
    with _lock:
        known = _OP_IMPL_HOLDERS.get(instance_id)
        if known is None or known.descriptor_key != descriptor_key:
            _OP_IMPL_HOLDERS[instance_id] = _OpImplHolder(descriptor_key, instance_id, descriptor.cls())
    return True


def destroy_op_impl_holder(instance_id: str) -> bool:
    return _OP_IMPL_HOLDERS.pop(instance_id, None) is not None


def clear_op_impl_holders() -> None:
    _OP_IMPL_HOLDERS.clear()


def clear_loaded_op_impl_modules() -> None:
    """Let the files that `load_custom_op_plugins` ran load again."""
    for name in [name for name in sys.modules if name.startswith(MODULE_PREFIX)]:
        del sys.modules[name]


def call_execute(instance_id: str, ir_meta: Any, ctx: Any, *newer: Any) -> None:
    """Also takes the newer order `(instance_id, backend, ir_meta, ctx)`. Without a backend, HOST is preferred."""
    backend = None
    if newer:
        backend, ir_meta, ctx = ir_meta, ctx, *newer
    try:
        execute(_get_eager_execute_op(instance_id), None if backend is None else OpBackend(backend), ir_meta, ctx)
    finally:
        ctx._invalidate()


def execute(instance: Any, backend: OpBackend | None, ir_meta: IrMeta | None, ctx: Any) -> None:
    method = bound_execute(instance, backend)
    if is_legacy(method):
        with executing.holding():
            method(ctx)
        return
    if ir_meta is None:
        op_type = instance.__ge_op_impl_descriptor__.op_type
        raise RuntimeError(f"canonical IR not found for schema-bound execute: {op_type}")
    inputs, attrs = _read_inputs(ir_meta, ctx), _read_attrs(ir_meta, ctx)
    with executing.holding(ctx):
        method(*inputs, **attrs)


def call_infer_meta(op_type: str, ir_meta: IrMeta | None, ctx: Any) -> list[tuple[list[int], list[int], int]]:
    """Each output's origin dims, storage dims and dtype."""
    try:
        if (descriptor := get_registered_op_proto_by_op_type(op_type)) is None:
            raise KeyError(f"python op prototype not registered: {op_type}")
        if ir_meta is None:
            raise RuntimeError(f"canonical IR not found for inference: {op_type}")
        ir = CanonicalOp(
            op_type,
            "user",
            tuple(Port(port["name"], InputType(port["kind"])) for port in ir_meta["inputs"]),
            tuple(Port(port["name"], OutputType(port["kind"])) for port in ir_meta["outputs"]),
            tuple(Attribute(attr["name"], attr["type"], True) for attr in ir_meta["attrs"]),
        )
        groups = [port if isinstance(port, list) else [port] for port in _read_inputs(ir_meta, ctx)]
        count = _method(ctx, "get_dynamic_output_num") if any(port.is_dynamic for port in ir.outputs) else None
        outputs = tuple(count(index) if count and port.is_dynamic else 1 for index, port in enumerate(ir.outputs))
        flat, layout = [desc for group in groups for desc in group], Layout(tuple(map(len, groups)), outputs)
        context = InferMetaContext(ir, flat, _read_attrs(ir_meta, ctx), layout, lambda _: None, op_type)
        descs = run_inference(descriptor.infer_func, context)
        return [(desc.dims, desc.shape.storage_shape.dims, int(desc.data_type)) for desc in descs]
    finally:
        ctx._invalidate()


def _descriptor(descriptor_key: str) -> OpImplDescriptor:
    if (descriptor := get_registered_op_impl_by_descriptor_key(descriptor_key)) is None:
        raise KeyError(f"python op impl descriptor_key not found: {descriptor_key}")
    return descriptor


def _get_eager_execute_op(instance_id: str) -> object:
    if (holder := _OP_IMPL_HOLDERS.get(instance_id)) is None:
        raise KeyError(f"python op impl holder not found: {instance_id}")
    if not callable(getattr(holder.instance, "execute", None)):
        raise TypeError(f"python op impl does not implement callable execute: {holder.descriptor_key}")
    return holder.instance


def _method(ctx: Any, name: str) -> Any:
    """The newest hosts put an underscore before the names of their getters."""
    return getattr(ctx, name if hasattr(ctx, name) or not hasattr(ctx, "_" + name) else "_" + name)


def _read_inputs(ir_meta: IrMeta, ctx: Any) -> list[Any]:
    inputs = []
    for index, port in enumerate(ir_meta["inputs"]):
        kind = InputType(port["kind"])
        if kind is InputType.DYNAMIC:
            count = _method(ctx, "get_dynamic_input_num")(index)
            inputs.append([_method(ctx, "get_dynamic_input_tensor")(index, item) for item in range(count)])
        else:
            inputs.append(_method(ctx, f"get_{kind.name.lower()}_input_tensor")(index))
    return inputs


def _read_attrs(ir_meta: IrMeta, ctx: Any) -> dict[str, Any]:
    if not ir_meta["attrs"]:
        return {}
    attrs = _method(ctx, "get_attrs")()
    return {attr["name"]: _read_runtime_attr(attrs, i, attr["type"]) for i, attr in enumerate(ir_meta["attrs"])}


def _read_runtime_attr(attrs: Any, index: int, attr_type: str) -> Any:
    if attr_type not in _GETTERS:
        raise ValueError(f"unsupported attribute type {attr_type!r}")
    return getattr(attrs, _GETTERS[attr_type])(index)
