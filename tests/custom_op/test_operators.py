import numpy as np
import pytest

from custom_op import TensorDesc, numpy_kernel, register_op
from custom_op._scope import Registry, use_registry
from custom_op.errors import PluginError
from custom_op.operators import find_op, find_stored_op


def of_five(op):
    return op.run([np.float32([5])], {}, op.ir.layout(1, 1))[0].item()


def test_a_users_op_wins_and_never_gets_the_librarys_kernel(registry):
    stored = find_op("Threshold", registry).ir

    @register_op(op_type="Threshold")
    def infer(x: TensorDesc, *, threshold: float = 0.0) -> TensorDesc:
        return x

    own = find_op("Threshold", registry)
    assert (own.ir.origin, own.has_kernel) == ("user", False)
    numpy_kernel(op_type="Threshold")(lambda x, *, threshold: -x)
    assert of_five(find_op("Threshold", registry)) == -5
    assert of_five(find_stored_op(stored, registry)) == 1
    assert not find_stored_op(own.ir, Registry()).has_kernel


def test_a_kernel_without_a_prototype_serves_the_librarys_op(registry):
    numpy_kernel(op_type="Threshold")(lambda x, *, threshold: -x)
    op = find_op("Threshold", registry)
    assert (op.ir.origin, of_five(op)) == ("library", -5)


def defining(parameters="x: TensorDesc, y: TensorDesc", outputs=("low", "high")):
    names = {"TensorDesc": TensorDesc}
    exec(f"def infer({parameters}) -> tuple[TensorDesc, TensorDesc]: ...", names)
    with use_registry(registry := Registry()):
        register_op(op_type="Op", output_names=outputs)(names["infer"])
    return registry


def test_a_renamed_port_still_fits_its_file():
    stored = find_op("Op", defining()).ir
    assert find_stored_op(stored, defining("data: TensorDesc, y: TensorDesc", ["least", "high"])).has_inference


@pytest.mark.parametrize(
    "change",
    [
        {"parameters": "x: TensorDesc"},
        {"parameters": "y: TensorDesc, x: TensorDesc"},
        {"parameters": "x: TensorDesc, y: TensorDesc, *, a: int = 0"},
        {"outputs": ["high", "low"]},
    ],
)
def test_a_changed_op_no_longer_fits_its_file(change):
    stored = find_op("Op", defining()).ir
    with pytest.raises(PluginError, match=r"the model stores Op\(x, y\) -> \(low, high\)"):
        find_stored_op(stored, defining(**change))
