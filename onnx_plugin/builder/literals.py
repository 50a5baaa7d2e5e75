"""Turns the Python numbers and lists among an op's inputs into constants of the right dtype."""

import functools
import reprlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from custom_op.errors import BindingError
from custom_op.ir import Port
from onnx_plugin.builder.values import Value
from onnx_plugin.semantics.facts import INT64, Facts, array_facts, as_dtype, is_float, is_integer

if TYPE_CHECKING:
    from onnx_plugin.builder.core import Builder

_FLOAT32 = np.dtype(np.float32)
# ONNX wants a vector in these slots, even for a single number.
_VECTOR_SLOTS = frozenset({"K", "axes", "ends", "repeats", "shape", "sizes", "split", "starts", "steps"})


def exact_array(literal: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """The literal in that dtype, unless the cast would change it by more than rounding."""
    given = np.asarray(float(literal) if isinstance(literal, int) and 2**64 <= abs(literal) < 1e308 else literal)
    if given.dtype.kind == "O" and not all(isinstance(item, str | bytes) for item in given.flat):
        raise BindingError(f"{reprlib.repr(literal)} is not a Value, a number, an array or a list of numbers")
    if dtype is None:
        dtype = as_dtype(given.dtype) if hasattr(literal, "__array__") else _natural_dtype(given)
    if given.dtype == dtype or given.size == 0 or (given.dtype.kind in "OUS" and dtype.kind == "O"):
        return given.astype(dtype, copy=False)
    if given.dtype.kind in "OUS" or dtype.kind == "O":
        raise BindingError(f"{reprlib.repr(literal)} cannot be {dtype}")
    with np.errstate(all="ignore"):
        cast = given.astype(dtype)
        if is_float(dtype) or dtype.kind == "c":
            lost = ((cast == 0) & (given != 0)) | (np.isfinite(cast) != np.isfinite(given))
        elif is_integer(dtype):
            limits = ml_dtypes.iinfo(dtype)
            lost = (cast.astype(given.dtype) != given) | (given < int(limits.min)) | (given > int(limits.max))
        else:
            lost = cast != given
    if lost.any():
        raise BindingError(
            f"{given[lost].flat[0]} would become {cast[lost].flat[0]} as {dtype}; "
            "compute in a wider dtype, as with `.to(np.float32)`"
        )
    return cast


def literal_facts(literal: Any, dtype: np.dtype[Any] | None, store: Callable[[NDArray[Any]], Facts]) -> Facts:
    if type(literal) in (int, float):
        return _number_facts(literal, repr(literal), dtype)
    return store(exact_array(literal, dtype))


@functools.lru_cache(maxsize=1024)
def _number_facts(number: float, spelling: str, dtype: np.dtype[Any] | None) -> Facts:
    """The spelling keeps 1 from 1.0, and 0.0 from -0.0."""
    return array_facts(exact_array(number, dtype))


def typed_inputs(op: "Builder", op_type: str, ports: Sequence[Port], inputs: Sequence[Any]) -> list[Value | None]:
    """`ports` has the port of each input."""
    values: list[Value | None] = []
    if op_type == "Pow" and len(inputs) == 2:
        inputs = _power_operands(op, *inputs)
    for index, (port, given) in enumerate(zip(ports, inputs, strict=True)):
        is_vector = is_vector_port(op_type, port)
        if isinstance(given, Value):
            values.append(op.Unsqueeze(given, [0]) if is_vector and given.shape == () else given)
        elif given is None:
            values.append(None)
        else:
            shared = (op_type == "Pow" or (port.symbol is not None and port.symbol == other.symbol) for other in ports)
            peers = [inputs[at] for at, is_shared in enumerate(shared) if is_shared or at == index]
            literal = [given] if is_vector and isinstance(given, int | np.integer) else given
            values.append(_typed(op, port, literal, peers, None if port.is_dynamic else inputs[0]))
    return values


def is_vector_port(op_type: str, port: Port) -> bool:
    is_named = (port.name in _VECTOR_SLOTS and op_type != "SplitToSequence") or op_type == "ConstantOfShape"
    return is_named and port.dtypes is not None and all(map(is_integer, port.dtypes))


def _power_operands(op: "Builder", base: Any, exponent: Any) -> list[Any]:
    """Pow gives the base's dtype, so an integer base would truncate what Python gives as a float."""
    if isinstance(base, float) and _holds_integers(exponent):
        base = op.constant(base)
    if _holds_integers(base) and isinstance(exponent, int | float) and exponent < 0:
        raise BindingError(f"a negative power of {base.dtype} would truncate; cast with `.to(np.float32)` first")
    return [base, exponent]


def _holds_integers(given: Any) -> bool:
    return isinstance(given, Value) and given.dtype is not None and is_integer(given.dtype)


def _typed(op: "Builder", port: Port, literal: Any, peers: Sequence[Any], first: Any) -> Value:
    if hasattr(literal, "__array__") and not isinstance(literal, np.generic):
        return op.constant(literal)
    dtype = _slot_dtype(port, peers, first)
    if isinstance(literal, list | tuple) and any(isinstance(item, Value) for item in literal):
        return mixed_list(op, literal, dtype)
    untyped = next((each for each in peers if isinstance(each, Value) and each.dtype is None), None)
    if dtype is None and untyped is not None:
        try:
            exact_array(literal, np.dtype(np.float16))
        except BindingError:
            raise untyped._unknown("dtype") from None
        return op.CastLike(op.constant(literal), untyped)
    return op.constant(literal, dtype)


def _slot_dtype(port: Port, peers: Sequence[Any], first: Any) -> np.dtype[Any] | None:
    for each in peers:
        if isinstance(each, Value | np.ndarray) and each.dtype is not None:
            return as_dtype(each.dtype)
    accepted = port.dtypes or ()
    if len(accepted) == 1:
        return accepted[0]
    if accepted and all(map(is_integer, accepted)) and port.accepts(INT64):
        return INT64
    if any(isinstance(each, Value) for each in peers):
        return None
    if isinstance(first, Value) and first.dtype is not None and is_float(first.dtype) and port.accepts(first.dtype):
        return first.dtype
    items = [
        item for each in peers if each is not None for item in (each if isinstance(each, list | tuple) else [each])
    ]
    typed = [item.dtype for item in items if isinstance(item, Value | np.generic) and item.dtype is not None]
    natural = [_natural_dtype(np.asarray(item)) for item in items if not isinstance(item, Value)]
    dtype = typed[0] if typed else _FLOAT32 if _FLOAT32 in natural else natural[0] if natural else INT64
    return dtype if port.accepts(dtype) or not port.accepts(_FLOAT32) else _FLOAT32


def _natural_dtype(array: NDArray[Any]) -> np.dtype[Any]:
    if array.dtype.kind == "f" and array.size:
        return _FLOAT32
    return INT64 if array.dtype.kind in "fi" else as_dtype(array.dtype)


def mixed_list(op: "Builder", items: Sequence[Any], dtype: np.dtype[Any] | None) -> Value:
    """Numbers, scalars and vectors, joined into one vector."""
    dtype = INT64 if dtype is None else dtype
    pieces: list[Any] = []
    for item in items:
        if isinstance(item, Value):
            if item.dtype is not None and is_integer(dtype) and not is_integer(item.dtype):
                raise BindingError(f"{item!r} stands in a list of {dtype}; cast it with `.to(...)`")
            pieces.append(_as_vector(op, item.to(dtype)))
        elif pieces and isinstance(pieces[-1], list):
            pieces[-1].append(item)
        else:
            pieces.append([item])
    vectors = [op.constant(piece, dtype) if isinstance(piece, list) else piece for piece in pieces]
    return vectors[0] if len(vectors) == 1 else op.Concat(*vectors, axis=0)


def _as_vector(op: "Builder", value: Value) -> Value:
    if value.shape is not None and len(value.shape) == 1:
        return value
    return op._once((value, "vector"), lambda: op.Reshape(value, [1 if value.shape == () else -1]))
