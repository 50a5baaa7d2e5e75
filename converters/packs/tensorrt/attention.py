"""TensorRT's multi-scale deformable attention plugin."""

from converters.packs.deformable_attention import ask_for_levels, deformable_attention, level_tolerance
from converters.packs.tensorrt import DOMAINS
from onnx_plugin import Builder, Value, decomposition, hints

_SOURCE = "MultiscaleDeformableAttnPlugin_TRT"


@decomposition(source=_SOURCE, domain=DOMAINS)
def multiscale_deformable_attention(
    op: Builder,
    value: Value,
    shapes: Value,
    starts: Value,
    locations: Value,
    weights: Value,
    *,
    plugin_version: str = "1",
    plugin_namespace: str = "",
) -> Value:
    """A weighted sum of bilinear samples from several feature levels."""
    return deformable_attention(op, value, shapes, starts, locations, weights)


_hints = hints(source=_SOURCE, domain=DOMAINS)
_hints.tolerance(level_tolerance)
_hints.inputs(ask_for_levels)
