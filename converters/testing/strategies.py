"""hypothesis strategies for shapes, tensors and the nodes of a canonical IR."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from converters.catalog import Catalog, Plugins
from converters.model import find_schema
from converters.runtime.backend import ONNXRUNTIME
from converters.testing.cases import NodeCase, Weight
from custom_op._ir_types import AttrType, item_type
from custom_op.dtypes import DataType
from custom_op.errors import InputError
from custom_op.ir import DOMAIN, Attribute, CanonicalOp, Port, op_name
from custom_op.standard import standard_op
from onnx_plugin.semantics.facts import is_float
from onnx_plugin.semantics.schemas import LOWEST_OPSET

T = TypeVar("T")
Shape = tuple[int, ...]

# In the order in which a failing case should shrink, and no more than every toolchain has.
_USUAL_DTYPES = [
    np.dtype(name) for name in ("float32", "float16", "float64", "int64", "int32", "int8", "uint8", "bool")
]
_WIDE_INTEGER_LIMIT = 8


def shapes(*, min_rank: int = 0, max_rank: int = 4, min_size: int = 1, max_size: int = 5) -> st.SearchStrategy[Shape]:
    return st.lists(st.integers(min_size, max_size), min_size=min_rank, max_size=max_rank).map(tuple)


def broadcastable_shapes(
    count: int = 2,
    *,
    base: Sequence[int] = (),
    min_rank: int = 0,
    max_rank: int = 4,
    min_size: int = 1,
    max_size: int = 5,
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """`count` shapes that broadcast with each other, and with `base`."""
    return mutually_broadcastable_shapes(
        num_shapes=count,
        base_shape=tuple(base),
        min_dims=min_rank,
        max_dims=max_rank,
        min_side=min_size,
        max_side=max(max_size, *base, 1),
    ).map(lambda drawn: drawn.input_shapes)


@st.composite
def tensors(
    draw: st.DrawFn,
    shape: Sequence[int] | st.SearchStrategy[Shape] | None = None,
    dtype: Any = np.float32,
    *,
    low: float | None = None,
    high: float | None = None,
    specials: Sequence[float] = (),
) -> np.ndarray:
    """Arrays of a shape and dtype, each of which may be a strategy.

    Floats are standard normal, or uniform from `low` to `high`. Integers are uniform with both ends included: by
    default over the whole dtype if it has 8 bits or fewer, else from -8 to 8. `specials`, such as 0 or NaN, replace
    some elements. Values come from one drawn seed, so large arrays cost nothing, and shapes are what shrinks.
    """
    size = _drawn(draw, shapes() if shape is None else shape)
    kind = np.dtype(_drawn(draw, dtype))
    # hypothesis likes to repeat a number, and two equal tensors would hide swapped inputs.
    serial = next(draw(st.shared(st.builds(itertools.count), key="onnx-plugin tensor serial")))
    rng = np.random.default_rng([draw(st.integers(0, 2**16)), serial])
    array = random_array(rng, tuple(size), kind, low, high)
    if len(specials) and draw(st.booleans()):
        chosen = rng.choice(np.asarray(specials), array.shape).astype(kind)
        array = np.asarray(np.where(rng.random(array.shape) < 0.3, chosen, array), kind)
    return array


def random_array(
    rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any], low: float | None = None, high: float | None = None
) -> np.ndarray:
    values: Any
    if dtype.kind == "b":
        values = rng.random(shape) < 0.5
    elif dtype.kind in "OU":
        return np.asarray(rng.choice(["", "a", "b", "Ab c"], shape), object)
    elif is_float(dtype) or dtype.kind == "c":
        if low is not None and high is not None:
            values = rng.uniform(low, high, shape)
        else:
            values = rng.standard_normal(shape)
            if low is not None:
                values = low + np.abs(values)
            elif high is not None:
                values = high - np.abs(values)
    else:
        limits = ml_dtypes.iinfo(dtype)
        reach = 255 if limits.bits <= 8 else _WIDE_INTEGER_LIMIT
        first = max(int(limits.min), min(0, int(high or 0)) - reach) if low is None else int(np.ceil(low))
        last = min(int(limits.max), max(0, first) + reach) if high is None else int(np.floor(high))
        values = rng.integers(first, last, shape, endpoint=True)
    return np.asarray(values).astype(dtype)


@st.composite
def nodes(
    draw: st.DrawFn,
    op: CanonicalOp | str,
    *,
    plugins: Plugins = (),
    inputs: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> NodeCase:
    """Nodes that bind to a canonical IR: optional ports come and go, dtypes are accepted ones, attributes typed.

    `op` may be a name, which resolves as a plugin's `target` does. Input shapes are equal or broadcast. The IR says no
    more than that, so `inputs` and `attrs` give a value or a strategy, by name, for whatever has further rules.
    A dynamic port's value is a list.
    """
    ir = op if isinstance(op, CanonicalOp) else _named(op, plugins)
    inputs, attrs = inputs or {}, attrs or {}
    for names, known in ((inputs, ir.inputs), (attrs, ir.attrs)):
        if unknown := names.keys() - {each.name for each in known}:
            raise TypeError(f"{ir.op_type} has no {min(unknown)!r}; it has {[each.name for each in known]}")
    fixed = {name: _drawn(draw, value) for name, value in inputs.items()}
    dtypes: dict[Any, np.dtype[Any]] = {}
    for port in ir.inputs:
        if hasattr(value := fixed.get(port.name), "dtype") or isinstance(value, Weight):
            dtypes.setdefault(port.symbol or port.dtypes, np.asarray(getattr(value, "array", value)).dtype)
    base, broadcast = draw(shapes(max_size=4)), draw(st.booleans())

    def tensor(port: Port) -> np.ndarray:
        group = port.symbol or port.dtypes
        if group not in dtypes:
            dtypes[group] = draw(st.sampled_from(_usable_dtypes(port)))
        shape = base
        if broadcast:
            shape = tuple(size if draw(st.booleans()) else 1 for size in base[draw(st.integers(0, len(base))) :])
        return draw(tensors(shape, dtypes[group]))

    flat: list[Any] = []
    counts = {}
    for port in ir.inputs:
        if port.is_dynamic:
            items = fixed[port.name] if port.name in fixed else [tensor(port) for _ in range(draw(st.integers(1, 3)))]
            counts[port.name] = len(items)
            flat += items
        elif port.name in fixed:
            flat.append(fixed[port.name])
        else:
            flat.append(tensor(port) if not port.is_optional or draw(st.booleans()) else None)
    for port in ir.outputs:
        if port.is_dynamic and port.name not in counts:
            counts[port.name] = draw(st.integers(1, 3))
    values = {attr.name: _drawn(draw, attrs[attr.name] if attr.name in attrs else _values(attr)) for attr in ir.attrs}
    outputs = sum(counts[port.name] if port.is_dynamic else 1 for port in ir.outputs)
    if ir.origin != "standard":
        return NodeCase(ir.op_type, flat, values, outputs, ir.domain, counts=counts)
    return NodeCase(ir.op_type, flat, values, outputs, "", _first_version(ir.op_type))


def _named(target: str, plugins: Plugins) -> CanonicalOp:
    domain, _, name = target.rpartition("::")
    if custom := Catalog(plugins).find_op(op_name(domain or DOMAIN, name)):
        return custom.ir
    if domain in ("", "ai.onnx") and (schema := find_schema(name, _first_version(name) or LOWEST_OPSET)):
        return standard_op(schema)
    raise InputError(f"{target!r} is neither a registered custom op nor a standard one")


def _first_version(op_type: str) -> int | None:
    return next(
        (opset for opset in range(LOWEST_OPSET, ONNXRUNTIME.newest_opset + 1) if find_schema(op_type, opset)), None
    )


def _usable_dtypes(port: Port) -> list[np.dtype[Any]]:
    """A port that accepts anything gets float32 alone: its op was hardly written with booleans in mind."""
    if port.dtypes is None:
        return _USUAL_DTYPES[:1]
    return [dtype for dtype in _USUAL_DTYPES if dtype in port.dtypes] or list(port.dtypes)


_INTS = st.sampled_from([1, 2, 0, 3, -1])
_FLOATS = st.sampled_from([0.5, 2.0, 1.0, 0.25, 1.75, 0.0, -0.75])
_ATTRIBUTE_VALUES: dict[str, st.SearchStrategy[Any]] = {
    AttrType.INT: _INTS,
    AttrType.FLOAT: _FLOATS,
    AttrType.BOOL: st.booleans(),
    AttrType.STRING: st.sampled_from(["", "a"]),
    AttrType.DATA_TYPE: st.sampled_from([DataType.from_numpy(dtype) for dtype in _USUAL_DTYPES[:5]]),
    AttrType.TENSOR: tensors(shapes(max_rank=1, max_size=3)),
    AttrType.LIST_INT: st.lists(_INTS, min_size=1, max_size=5),
}


def _attribute_values(attr_type: str) -> st.SearchStrategy[Any]:
    if attr_type in _ATTRIBUTE_VALUES:
        return _ATTRIBUTE_VALUES[attr_type]
    return st.lists(_ATTRIBUTE_VALUES[item_type(attr_type) or attr_type], min_size=1, max_size=3)


def _values(attr: Attribute) -> st.SearchStrategy[Any]:
    if attr.is_required:
        return _attribute_values(attr.type)
    # A made-up word is never one that the op knows, and there is no making up a graph.
    if attr.type == AttrType.STRING or (item_type(attr.type) or attr.type) not in _ATTRIBUTE_VALUES:
        return st.none()
    return st.none() | _attribute_values(attr.type)


def _drawn(draw: st.DrawFn, value: T | st.SearchStrategy[T]) -> T:
    return draw(value) if isinstance(value, st.SearchStrategy) else value
