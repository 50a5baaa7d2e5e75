"""`Value`: a typed edge of the graph under construction, with Python's operators."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from custom_op.errors import BindingError
from onnx_plugin.declining import Decline, UnknownType
from onnx_plugin.semantics.facts import Facts, Shape, as_dtype, is_integer

if TYPE_CHECKING:
    from onnx_plugin.builder.core import Builder
    from onnx_plugin.builder.graph import Block


class Value:
    __slots__ = ("_block", "_facts", "_op", "_source")
    __array_ufunc__ = None  # so that `array * value` comes to __rmul__

    def __init__(self, op: "Builder", facts: Facts, block: "Block", source: str | None = None) -> None:
        self._op, self._facts, self._block = op, facts, block
        self._source = source
        """The name in the model, for an input of the node; `""` if the node leaves that input out."""

    def __repr__(self) -> str:
        dtype = "unknown dtype" if self.dtype is None else self.dtype
        return f"<Value {dtype} {'of unknown rank' if self.shape is None else list(self.shape)}>"

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return self._facts.dtype

    @property
    def shape(self) -> Shape | None:
        """A dimension is an int, a symbolic name or `None`; the shape is `None` when the rank is unknown."""
        return self._facts.shape

    @property
    def rank(self) -> int:
        """Declines the node when the rank is unknown."""
        if self.shape is None:
            raise self._unknown("rank")
        return len(self.shape)

    @property
    def constant(self) -> NDArray[Any] | None:
        """The contents, if they are fixed in the model. An initializer that an input can override is not."""
        return self._facts.array()

    @property
    def is_constant(self) -> bool:
        """Whether `constant` would give an array, without reading it."""
        return self._facts.constant is not None

    @property
    def is_shared(self) -> bool:
        """Whether it is a constant that nodes of another op read too, so that reinterpreting would store it twice."""
        return self._facts.constant is not None and self._facts.constant.is_shared()

    def to(self, dtype: Any) -> "Value":
        """Cast to a numpy dtype, a `DataType` or one of ONNX's numbers."""
        if dtype is None:
            raise self._op._untyped_input()._unknown("dtype")
        wanted = as_dtype(dtype)
        if self.dtype is not None and self.dtype == wanted:
            return self
        return self._op._once((self, wanted), lambda: self._op.Cast(self, to=wanted))

    def transposed(self, columns: int | None = None, *, signed: bool = False) -> "Value":
        """A constant matrix, or its first `columns`, transposed into a new constant from disk to disk.

        With `signed`, unsigned integers lose half their range, so that uint4 0 to 15 becomes int4 -8 to 7.
        """
        constant, dtype, transpose = self._facts.constant, self.dtype, self._op._site.transpose
        if constant is None or dtype is None or transpose is None:
            raise Decline(f"{self._source or 'the weight'!r} must be a constant of the model that is being converted")
        dims = constant.tensor.dims
        if len(dims) != 2 or dtype.kind == "O" or dtype.itemsize > 8 or not 0 <= (columns or 0) <= dims[1]:
            raise BindingError(f"{self!r} is not a matrix of numbers" + f" with {columns} columns" * bool(columns))
        if signed and not dtype.name.startswith("uint"):
            raise BindingError(f"only unsigned integers can be made signed, and not {self!r}")
        wanted = np.dtype(dtype.name.removeprefix("u")) if signed else dtype
        return self._op._value(transpose(constant, dims[1] if columns is None else columns, wanted), self._op._root)

    def dim(self, axis: int) -> "int | Value":
        """One size: an int when it is static, else an int64 scalar."""
        if self.shape is not None:
            if not -len(self.shape) <= axis < len(self.shape):
                raise BindingError(f"axis {axis} is out of range for {self!r}")
            axis %= len(self.shape)
            if isinstance(size := self.shape[axis], int):
                return size
        return self._op._once((self, "dim", axis), lambda: self._op.Gather(self._sizes(), axis))

    def _sizes(self) -> "Value":
        return self._op._once((self, "shape"), lambda: self._op.Shape(self))

    def _unknown(self, what: str) -> UnknownType:
        if self._op._site.trace is not None:
            return UnknownType(f"a pattern fits values of any {what}; check it in the replacement, which may decline")
        name = repr(self._source) if self._source else "a value"
        return UnknownType(
            f"the {what} of {name} is needed, but it cannot be inferred; declare it in the model's value_info"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a Value has no truth value until the model runs; "
            "use `is None` for an absent input, `.constant` for a fixed one, or op.Where"
        )

    def __iter__(self) -> NoReturn:
        raise TypeError("one Value cannot be unpacked; ask the op for several, as in op.Name(..., outputs=2)")

    def __hash__(self) -> int:
        return id(self)

    def __add__(self, other: Any) -> "Value":
        return self._op.Add(self, other)

    def __radd__(self, other: Any) -> "Value":
        return self._op.Add(other, self)

    def __sub__(self, other: Any) -> "Value":
        return self._op.Sub(self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self._op.Sub(other, self)

    def __mul__(self, other: Any) -> "Value":
        return self._op.Mul(self, other)

    def __rmul__(self, other: Any) -> "Value":
        return self._op.Mul(other, self)

    def __truediv__(self, other: Any) -> "Value":
        return self._divide(self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self._divide(other, self)

    def __floordiv__(self, other: Any) -> "Value":
        return self._floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> "Value":
        return self._floor_divide(other, self)

    def __mod__(self, other: Any) -> "Value":
        return self._remainder(self, other)

    def __rmod__(self, other: Any) -> "Value":
        return self._remainder(other, self)

    def __pow__(self, other: Any) -> "Value":
        return self._op.Pow(self, other)

    def __rpow__(self, other: Any) -> "Value":
        return self._op.Pow(other, self)

    def __matmul__(self, other: Any) -> "Value":
        return self._op.MatMul(self, other)

    def __rmatmul__(self, other: Any) -> "Value":
        return self._op.MatMul(other, self)

    def __neg__(self) -> "Value":
        return self._op.Neg(self)

    def __abs__(self) -> "Value":
        return self._op.Abs(self)

    def __lt__(self, other: Any) -> "Value":
        return self._op.Less(self, other)

    def __le__(self, other: Any) -> "Value":
        return self._op.LessOrEqual(self, other)

    def __gt__(self, other: Any) -> "Value":
        return self._op.Greater(self, other)

    def __ge__(self, other: Any) -> "Value":
        return self._op.GreaterOrEqual(self, other)

    def __eq__(self, other: Any) -> "Value":  # type: ignore[override]
        return NotImplemented if other is None else self._op.Equal(self, other)

    def __ne__(self, other: Any) -> "Value":  # type: ignore[override]
        return NotImplemented if other is None else ~(self == other)

    def __and__(self, other: Any) -> "Value":
        return self._op.And(self, other)

    def __or__(self, other: Any) -> "Value":
        return self._op.Or(self, other)

    def __invert__(self) -> "Value":
        return self._op.Not(self)

    __rand__, __ror__ = __and__, __or__

    def _holds_integers(self) -> bool:
        if self.dtype is None and self._op._site.trace is None:
            raise self._unknown("dtype")
        return self.dtype is not None and is_integer(self.dtype)

    def _divide(self, a: Any, b: Any) -> "Value":
        if self._holds_integers():
            raise BindingError(f"`/` on {self.dtype} would truncate; use `//`, or cast with `.to(np.float32)` first")
        return self._op.Div(a, b)

    def _remainder(self, a: Any, b: Any) -> "Value":
        """As in Python, the result has the sign of the divisor."""
        op = self._op
        if self._holds_integers():
            return op.Mod(a, b)
        rest = op.Mod(a, b, fmod=1)
        divisor = b if isinstance(b, Value) else op.constant(b, self.dtype)
        return op.Where(op.Sign(rest) * op.Sign(divisor) < 0, rest + divisor, rest)

    def _floor_divide(self, a: Any, b: Any) -> "Value":
        op = self._op
        if not self._holds_integers():
            return op.Round(op.Div(a - self._remainder(a, b), b))
        # Div truncates towards zero. Taking the remainder off first would overflow near the lowest value.
        quotient = op.Div(a, b)
        if self.dtype is not None and self.dtype.kind == "u":
            return quotient
        rest = op.Sub(a, quotient * b).to(np.int64)
        went_up = rest < 0 if isinstance(b, int) and b > 0 else rest != self._remainder(a, b).to(np.int64)
        return quotient - went_up.to(self.dtype)
