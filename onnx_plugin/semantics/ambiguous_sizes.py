"""The sizes on which onnx's inference and onnxruntime disagree. They count as unknown, so nothing is built on them."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from onnx import AttributeProto
from onnx.defs import OpSchema

from onnx_plugin.semantics.facts import Facts, Shape

_POOLS = ("AveragePool", "LpPool", "MaxPool")
OPS = frozenset(
    {*_POOLS, "Attention", "ConvTranspose", "DFT", "Einsum", "PRelu", "Resize", "Slice", "Squeeze", "Upsample"}
)


def agreed_shape(
    schema: OpSchema,
    attrs: Mapping[str, AttributeProto],
    inputs: Sequence[Facts | None],
    arrays: Sequence[NDArray[Any] | None],
    shape: Shape,
    output: int,
) -> Shape | None:
    """`arrays` has the values of the short constant inputs."""
    name = schema.name
    given = inputs[0].shape if inputs and inputs[0] is not None else None
    if name in ("Einsum", "PRelu"):  # onnxruntime broadcasts a 1 further than onnx does
        return tuple(None if size == 1 else size for size in shape)
    if name == "Attention":  # onnx reads a free size as 0, also where it adds the lengths of the past and the keys
        if all(each is None or each.is_static for each in inputs):
            return shape
        length = {1: 2, 2: 2, 3: 3}.get(output)
        return tuple(None if size == 0 or axis == length else size for axis, size in enumerate(shape))
    if name == "DFT":  # onnx ignores a length that is not a constant
        is_computed = any(
            each is not None and array is None for each, array in zip(inputs[1:], arrays[1:], strict=True)
        )
        return (*[None] * (len(shape) - 1), *shape[-1:]) if is_computed else shape
    if name == "Squeeze":  # with empty axes it removes every 1, and onnx none
        return None if len(inputs) > 1 and inputs[1] is not None and inputs[1].shape == (0,) else shape
    if name == "Slice":  # going backwards, it takes the largest integer for an open end
        ends, steps = (*arrays, *[None] * 4)[2:5:2]
        is_open = ends is not None and steps is not None and ((steps < 0) & (ends >= 2**31 - 1)).any()
        return tuple(None if is_open and size == 0 else size for size in shape)
    if name in ("Resize", "Upsample"):  # it multiplies in float32, where 10 * 0.7 is 7 and not 6.99
        scales = next((each for each in arrays[:0:-1] if each is not None and each.size), None)
        factors = attrs["scales"].floats if "scales" in attrs else [] if scales is None else scales.tolist()
        if all(float(factor * 1024).is_integer() for factor in factors):
            return shape
        if given is None or len(factors) != len(shape):
            return (None,) * len(shape)
        return tuple(size if float(f * 1024).is_integer() else None for size, f in zip(shape, factors, strict=True))
    is_same = "auto_pad" in attrs and attrs["auto_pad"].s.startswith(b"SAME")
    if name == "ConvTranspose":
        is_ambiguous = is_same and "output_padding" in attrs and any(attrs["output_padding"].ints)
    else:
        # Below opset 22 onnx counts a last window that starts in the padding.
        is_ambiguous = schema.since_version < 22 and "ceil_mode" in attrs and attrs["ceil_mode"].i != 0
        is_ambiguous |= is_same and "dilations" in attrs and set(attrs["dilations"].ints) != {1}
    return (*shape[:2], *[None] * (len(shape) - 2)) if is_ambiguous else shape
