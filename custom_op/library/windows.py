"""The geometry of 3-D average pooling, as its attributes describe it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SPATIAL_AXES = {"NDHWC": (1, 2, 3), "NCDHW": (2, 3, 4)}


@dataclass(frozen=True)
class Axis:
    """The windows along one spatial axis of known size. Window `o` starts at `o * stride - before`."""

    axis: int
    size: int
    window: int
    stride: int
    before: int
    after: int
    count: int

    @property
    def span(self) -> int:
        """From the start of the first window to the end of the last."""
        return (self.count - 1) * self.stride + self.window


@dataclass(frozen=True)
class Pooling:
    axes: tuple[int, ...]
    windows: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[tuple[int, int], ...] | None
    """Before and after, for D, H and W; None for TensorFlow's SAME padding."""
    ceil_mode: bool
    count_include_pad: bool
    divisor_override: int

    @classmethod
    def of(
        cls,
        ksize: Sequence[int],
        strides: Sequence[int],
        pads: Sequence[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int,
        data_format: str,
        padding: str,
    ) -> "Pooling":
        if data_format not in _SPATIAL_AXES:
            raise ValueError(f"data_format must be NDHWC or NCDHW, not {data_format!r}")
        if padding not in ("", "SAME"):
            raise ValueError(f"padding must be 'SAME', or empty to use pads, not {padding!r}")
        axes = _SPATIAL_AXES[data_format]
        return cls(
            axes,
            _per_axis("ksize", ksize, axes),
            _per_axis("strides", strides, axes),
            None if padding else _sides(pads),
            bool(ceil_mode),
            bool(count_include_pad),
            divisor_override,
        )

    def along(self, index: int, size: int) -> Axis:
        """`index` is 0, 1 or 2, for D, H or W."""
        window, stride = self.windows[index], self.strides[index]
        if self.pads is None:
            total = max((-(-size // stride) - 1) * stride + window - size, 0)
            before, after = total // 2, total - total // 2
        else:
            before, after = self.pads[index]
        count = (size + before + after - window + (stride - 1 if self.ceil_mode else 0)) // stride + 1
        if self.ceil_mode and (count - 1) * stride >= size + before:
            count -= 1
        if count < 1:
            raise ValueError(f"a window of {window} does not fit {'DHW'[index]} = {size} with pads {before}, {after}")
        return Axis(self.axes[index], size, window, stride, before, after, count)

    def over(self, shape: Sequence[int]) -> list[Axis]:
        return [self.along(index, shape[axis]) for index, axis in enumerate(self.axes)]

    def output_dims(self, dims: Sequence[int]) -> list[int]:
        if len(dims) != 5:
            raise ValueError(f"the rank must be 5, but the shape is {list(dims)}")
        pooled = list(dims)
        for index, axis in enumerate(self.axes):
            pooled[axis] = -1 if dims[axis] < 0 else self.along(index, dims[axis]).count
        return pooled

    def cells(self, axis: Axis) -> np.ndarray:
        """How many cells count towards each window's divisor, along one axis. A window of pure padding gives 0 / 1."""
        start = np.arange(axis.count) * axis.stride - axis.before
        if self.count_include_pad:
            cells = np.minimum(start + axis.window, axis.size + axis.after) - start
        else:
            cells = np.minimum(start + axis.window, axis.size) - np.maximum(start, 0)
        counted: np.ndarray = np.maximum(cells, 1).astype(np.float32)
        return counted.reshape([-1 if position == axis.axis else 1 for position in range(5)])

    def divisors(self, axes: Sequence[Axis]) -> np.ndarray:
        if self.divisor_override:
            return np.array(self.divisor_override, np.float32)
        product: np.ndarray = self.cells(axes[0]) * self.cells(axes[1]) * self.cells(axes[2])
        return product


def _per_axis(name: str, values: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    if len(values) not in (1, 3, 5):
        raise ValueError(f"{name} must have 1, 3 or 5 values, but is {list(values)}")
    spatial = tuple(values[axis] for axis in axes) if len(values) == 5 else tuple(values) * (3 // len(values))
    if min(spatial) < 1:
        raise ValueError(f"{name} must be positive, but is {list(values)}")
    return spatial


def _sides(pads: Sequence[int]) -> tuple[tuple[int, int], ...]:
    if len(pads) not in (1, 3, 6) or min(pads) < 0:
        raise ValueError(f"pads must have 1, 3 or 6 values, none negative, but is {list(pads)}")
    sides = [pad for pad in pads for _ in range(6 // len(pads))]
    return tuple(zip(sides[::2], sides[1::2], strict=True))
