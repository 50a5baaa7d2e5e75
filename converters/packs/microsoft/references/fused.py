"""The fused op that has only a GPU kernel."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.numerics import Array, gelu, precise
from onnx_plugin import reference


@reference(source="GemmFastGelu", domain=ANY_DOMAIN)
def gemm_fast_gelu(x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = precise(x) @ precise(weight)
    return np.asarray(gelu(product if bias is None else product + precise(bias), tanh=True), x.dtype)
