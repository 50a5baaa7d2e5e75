"""QONNX's quantizers. Their outputs are floats, and the order of the float32 steps decides how ties fall."""

from collections.abc import Callable

import numpy as np

from converters.packs.numerics import Array, along, single
from converters.packs.qonnx import DOMAINS
from onnx_plugin import Decline, reference

_CHECKED = "qonnx 1.0"

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "DOWN": np.trunc,
    "UP": lambda x: np.copysign(np.ceil(abs(x)), x),
    "HALF_UP": lambda x: np.copysign(np.floor(abs(x) + 0.5), x),
    "HALF_DOWN": lambda x: np.copysign(np.ceil(abs(x) - 0.5), x),
}


def _round(x: Array, mode: str) -> Array:
    if mode.upper() not in _ROUNDINGS:
        raise Decline(f"rounding_mode is {mode!r}; {', '.join(_ROUNDINGS)} exist")
    return _ROUNDINGS[mode.upper()](x)


def _clamp(x: Array, bits: Array, signed: int, narrow: int) -> Array:
    spare = 1 if narrow else 0
    if signed:
        return np.asarray(np.clip(x, spare - 2 ** (bits - 1), 2 ** (bits - 1) - 1))
    return np.asarray(np.clip(x, 0, 2**bits - (1 + spare)))


def _bipolar(x: Array) -> Array:
    return np.where(x >= 0, 1, -1).astype(x.dtype)


def _output(y: Array, x: Array) -> Array:
    return np.asarray(y).astype(np.float32 if x.dtype.kind in "iub" else x.dtype)


@reference(source=("Quant", "IntQuant"), domain=DOMAINS, checked_against=_CHECKED)
def quant(
    x: Array, scale: Array, zero_point: Array, bits: Array, *, signed: int, narrow: int, rounding_mode: str = "ROUND"
) -> Array:
    scale, zero_point, bits = single(scale), single(zero_point), single(bits)
    shifted = single(x) / scale + zero_point
    levels = _round(_clamp(shifted, bits, signed, narrow), rounding_mode)
    if signed:
        levels = np.where(bits == 1, _bipolar(shifted), levels)
    return _output((levels - zero_point) * scale, x)


@reference(source="BipolarQuant", domain=DOMAINS, checked_against=_CHECKED)
def bipolar_quant(x: Array, scale: Array) -> Array:
    return _output(_bipolar(single(x)) * single(scale), x)


@reference(source="FloatQuant", domain=DOMAINS, checked_against=_CHECKED)
def float_quant(
    x: Array,
    scale: Array,
    exponent_bits: Array,
    mantissa_bits: Array,
    exponent_bias: Array,
    maximum: Array,
    *,
    rounding_mode: str = "ROUND",
    has_inf: int = 0,
    has_nan: int = 0,
    has_subnormal: int = 1,
    saturation: int = 1,
) -> Array:
    """qonnx keeps subnormal numbers whatever `has_subnormal` says."""
    if not (saturation or has_inf or has_nan):
        raise Decline("saturation is off, but the format has neither an infinity nor a NaN to overflow to")
    values, mantissa, bias = single(x) / single(scale), single(mantissa_bits), single(exponent_bias)
    octave = (np.frexp(values)[1] - 1).astype(values.dtype)
    step = np.exp2(np.maximum(octave, 1 - bias) - mantissa)
    rounded = _round(values / step, rounding_mode) * step
    limit = np.minimum((2 - np.exp2(-mantissa)) * np.exp2(np.exp2(single(exponent_bits)) - 1 - bias), single(maximum))
    overflow = limit if saturation else np.inf if has_inf else np.nan
    return _output(np.where(abs(rounded) > limit, np.copysign(overflow, rounded), rounded) * single(scale), x)


@reference(source="Trunc", domain=DOMAINS, checked_against=_CHECKED)
def trunc(
    x: Array,
    scale: Array,
    zero_point: Array,
    input_bits: Array,
    *output: Array,
    rounding_mode: str = "FLOOR",
    signed: int = 1,
    narrow: int = 0,
) -> Array:
    """The inputs tell the version, since many files do not import the domain."""
    scale, zero_point = single(scale), single(zero_point)
    levels = np.rint(single(x) / scale + zero_point)
    match [single(each) for each in output]:
        case [bits]:
            step = 2 ** (single(input_bits) - bits)
            return _output((_round(levels / step, rounding_mode) - zero_point) * scale, x)
        case [output_scale, bits]:
            step = 2 ** np.rint(np.log2(output_scale / scale))
            levels = _round(_clamp(levels / step, bits, signed, narrow), rounding_mode)
            return _output((levels - zero_point / step) * output_scale, x)
    raise Decline(f"Trunc has five inputs in version 1 and six in version 2, not {4 + len(output)}")


@reference(source="MultiThreshold", domain=DOMAINS, checked_against=_CHECKED)
def multi_threshold(
    x: Array,
    thresholds: Array,
    *,
    out_dtype: str = "",
    out_scale: float = 1.0,
    out_bias: float = 0.0,
    data_layout: str = "",
) -> Array:
    if x.ndim < 2:
        raise Decline(f"the input has rank {x.ndim}, so it has no channel axis")
    layout = data_layout or ("NWC" if x.ndim == 3 else "NC")
    axis = layout.index("C") if "C" in layout else 1
    if axis >= x.ndim:
        raise Decline(f"data_layout {data_layout!r} does not fit an input of rank {x.ndim}")
    values = single(x)
    reached = np.zeros_like(values)
    for step in single(thresholds).T:
        reached += values >= along(step, axis, x.ndim)
    return _output(out_scale * reached + out_bias, x)
