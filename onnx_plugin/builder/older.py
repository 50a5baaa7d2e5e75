"""Ops whose older versions differ by more than their schemas show.

An adapter gets the inputs and attributes of the newest form. It changes the attributes in place, raises the opset,
or returns the outputs itself.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from custom_op.errors import BindingError
from onnx_plugin.builder import standard
from onnx_plugin.builder.facts import type_to_proto
from onnx_plugin.builder.values import Value

if TYPE_CHECKING:
    from onnx_plugin.builder.core import Builder

Inputs = list[Value | None]
Adapter = Callable[["Builder", Inputs, dict[str, Any], int | None], list[Value] | None]


def _newer_values(op_type: str, attribute: str, since: int, *values: Any) -> Adapter:
    def adapt(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> None:
        if attrs.get(attribute) in values:
            op._require(since, f"{op_type} with {attribute}={attrs[attribute]!r}")

    return adapt


def _dft(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> None:
    if len(inputs) < 3:  # the default axis was 1
        inputs += [*[None] * (2 - len(inputs)), op.constant(-2)]


def _grid_sample(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> None:
    ranks = {len(each.shape) for each in inputs if each is not None and each.shape is not None}
    op._require(16 if ranks <= {4} else 20, "GridSample")
    if "mode" in attrs and attrs["mode"] != "nearest":
        attrs["mode"] = ("bi" if op.opset < 20 else "") + attrs["mode"].removeprefix("bi")


def _identity(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> None:
    kind = inputs[0]._facts.type if inputs and inputs[0] is not None else None
    if isinstance(kind, bytes):
        op._require(16 if type_to_proto(kind).HasField("optional_type") else 14, "Identity of a sequence or optional")


def _mod(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> list[Value] | None:
    a, b = (*inputs, None, None)[:2]
    if op.opset < 28 and not attrs.get("fmod") and a is not None and b is not None and not a._holds_integers():
        return [a % b]
    return None


def _roi_align(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> None:
    if op.opset < 16 and attrs.pop("coordinate_transformation_mode", None) != "output_half_pixel":
        op._require(16, "RoiAlign with half-pixel coordinates")


def _shape(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> list[Value] | None:
    if op.opset < 15 and attrs and inputs and inputs[0] is not None:
        return [op.dims(inputs[0], attrs.get("start", 0), attrs.get("end"))]
    return None


def _split(op: "Builder", inputs: Inputs, attrs: dict[str, Any], count: int | None) -> list[Value]:
    x, sizes = (*inputs, None, None)[:2]
    stated = [count, attrs.pop("num_outputs", None), None if sizes is None else (sizes.shape or (None,))[0]]
    counts = {each for each in stated if isinstance(each, int)}
    if len(counts) != 1 or x is None:
        raise BindingError(
            f"Split needs its input and one number of outputs, as `num_outputs=`; it got {sorted(counts)}"
        )
    parts = counts.pop()
    if sizes is None and op.opset >= 18:
        attrs["num_outputs"] = parts
    elif sizes is None:  # the older version refuses a shorter last part
        total = x.dim(attrs.get("axis", 0))
        size = (total + (parts - 1)) // parts
        if not (isinstance(total, int) and total % parts == 0):
            return list(op.Split(x, [*[size] * (parts - 1), total - size * (parts - 1)], outputs=parts, **attrs))
    return standard.record(op, "Split", inputs, attrs, parts)


ADAPTERS: dict[str, Adapter] = {
    "DFT": _dft,
    "GridSample": _grid_sample,
    "Identity": _identity,
    "Mod": _mod,
    "Pad": _newer_values("Pad", "mode", 19, "wrap"),
    "Resize": _newer_values("Resize", "coordinate_transformation_mode", 19, "half_pixel_symmetric"),
    "RoiAlign": _roi_align,
    "ScatterElements": _newer_values("ScatterElements", "reduction", 18, "max", "min"),
    "ScatterND": _newer_values("ScatterND", "reduction", 18, "max", "min"),
    "Shape": _shape,
    "Split": _split,
}
