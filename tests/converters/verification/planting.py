"""Tiny models, and plugins for them that are right or wrong on purpose."""

import numpy as np
from onnx import numpy_helper

from onnx_plugin import decomposition, reference

X = "(float[n, 8] x) => (float[n, 8] y)"
TWICE = f"{X} {{ t = acme.Twice(x)  y = Tanh(t) }}"
GELU = f"{X} {{ a = Neg(x)  b = com.microsoft.Gelu(a)  y = com.microsoft.Gelu(b) }}"
VALUES = {"x": np.linspace(-3, 3, 16, dtype=np.float32).reshape(2, 8)}


def plant(source, body, domain="com.microsoft"):
    decomposition(source=source, domain=domain)(body)


def tanh_for_erf():
    plant("Gelu", lambda op, x: op.Gelu(x, approximate="tanh"))


def twice(factor=2.0, oracle=True):
    plant("Twice", lambda op, x: x * factor, "acme")
    if oracle:
        reference(source="Twice", domain="acme")(lambda x: x.astype(np.float64) * 2)


def record(folder, **tensors):
    for name, array in tensors.items():
        (folder / f"{name}_0.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    return folder
