"""Plain layers that mmdeploy keeps whole for one backend, and its partition marker."""

from converters.packs.mmlab import DOMAINS, OWN_DOMAINS
from converters.packs.numerics import Array, gelu, group_norm, precise, standardize
from onnx_plugin import Decline, reference


@reference(source="TRTInstanceNormalization", domain=DOMAINS, checked_against="torch 2.13")
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return group_norm(x, scale, bias, x.shape[1], epsilon)[0].astype(x.dtype)


@reference(source="LayerNorm", domain=DOMAINS, checked_against="torch 2.13")
def layer_norm(x: Array, weight: Array, bias: Array, *, affine: int = 1, epsilon: float = 1e-5) -> Array:
    if affine != 1:
        raise Decline(f"affine is {affine}; mmdeploy writes only 1, and without a weight the axes are unknown")
    y: Array = standardize(precise(x), weight.ndim, epsilon)[0] * precise(weight) + precise(bias)
    return y.astype(x.dtype)


@reference(source="Gelu", domain=OWN_DOMAINS, checked_against="torch 2.13")
def exact_gelu(x: Array) -> Array:
    return gelu(precise(x)).astype(x.dtype)


@reference(source="Gelu", domain="ai.onnx", opsets=range(1, 20))
def early_gelu(x: Array, *, approximate: str = "none") -> Array:
    """Before ONNX had the op, onnxruntime does not know it in the default domain."""
    if approximate not in ("none", "tanh"):
        raise Decline(f"approximate is {approximate!r}; 'none' and 'tanh' exist")
    return gelu(precise(x), tanh=approximate == "tanh").astype(x.dtype)


@reference(source="Mark", domain=DOMAINS)
def mark(x: Array, **labels: object) -> Array:
    return x
