"""What verification needs to know about the quantizers: valid parameters, and where a result may be one step off."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.packs.qonnx import DOMAINS
from converters.packs.qonnx.quantizers import channel_axis
from onnx_plugin import Feed, Tolerance, hints

_TIES = "a value within a rounding error of a step's edge may fall on either side"
_ULPS = 4 * float(np.finfo(np.float32).eps)

_integer = hints(source=("Quant", "IntQuant"), domain=DOMAINS)
_trunc = hints(source="Trunc", domain=DOMAINS)
_float = hints(source="FloatQuant", domain=DOMAINS)
_bipolar = hints(source="BipolarQuant", domain=DOMAINS)
_thresholds = hints(source="MultiThreshold", domain=DOMAINS)


@_integer.tolerance
def _one_step(outputs: object, x: NDArray[Any], scale: NDArray[Any], zero_point: NDArray[Any]) -> Tolerance:
    """A value exactly on an edge gets no allowance: there the rounding mode decides."""
    with np.errstate(all="ignore"):
        halves = 2 * (x.astype(np.float64) / scale + zero_point)
        gap = abs(halves - np.round(halves))
        return Tolerance(_TIES, atol=np.where((gap > 0) & (gap <= _ULPS * abs(halves)), abs(scale), 0), share=0.05)


@_trunc.tolerance
@_float.tolerance
@_bipolar.tolerance
@_thresholds.tolerance
def _steps(outputs: object) -> Tolerance:
    """These nodes must be exact, but a rounding error before one can move the rest of the model by a step."""
    return Tolerance(_TIES)


@_integer.inputs
def _integer_inputs(rng: np.random.Generator, x: Feed, scale: Feed, zero_point: Feed, bit_width: Feed) -> None:
    scale.between(0.05, 0.3)
    zero_point.fill(rng.integers(0, 3))
    bit_width.fill(rng.integers(2, 9))


@_trunc.inputs
def _trunc_inputs(
    rng: np.random.Generator, x: Feed, scale: Feed, zero_point: Feed, input_bits: Feed, *rest: Feed
) -> None:
    scale.fill(1 / 32)
    zero_point.fill(rng.integers(0, 3))
    input_bits.fill(8)
    for feed, value in zip(reversed(rest), (5, 1 / 4), strict=False):
        feed.fill(value)


@_float.inputs
def _float_inputs(rng: np.random.Generator, x: Feed, scale: Feed, *layout: Feed) -> None:
    scale.between(0.003, 0.03)
    for feed, value in zip(layout, (4, 3, 7, 448), strict=False):
        feed.fill(value)


@_bipolar.inputs
def _bipolar_inputs(rng: np.random.Generator, x: Feed, scale: Feed) -> None:
    scale.between(0.05, 2)


@_thresholds.inputs
def _threshold_inputs(rng: np.random.Generator, x: Feed, thresholds: Feed, *, data_layout: str = "") -> None:
    if (fixed := thresholds.constant) is not None and (finite := fixed[np.isfinite(fixed)]).size:
        low, high = float(finite.min()), float(finite.max())
        margin = 0.1 * (high - low) or 1
        x.between(low - margin, high + margin)
    if x.shape and thresholds.shape and (channel := channel_axis(data_layout, len(x.shape))) < len(x.shape):
        if fixed is not None and len(fixed) > 1:
            x.resize(*[len(fixed) if axis == channel else None for axis in range(len(x.shape))])
        thresholds.resize(x.shape[channel], None)
