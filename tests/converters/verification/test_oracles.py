"""Which oracle judges a node, and what happens where there is none."""

import numpy as np
import pytest

from converters import convert, verify
from custom_op import TensorDesc, numpy_kernel, register_op
from custom_op.errors import InputError
from onnx_plugin import reference
from tests.converters.verification.networks import with_weights
from tests.converters.verification.planting import GELU, TWICE, X, plant, tanh_for_erf, twice
from tests.models import parse


@pytest.mark.parametrize(("factor", "status"), [(2.0, "passed"), (2.001, "failed")])
def test_a_reference_stands_in_for_onnxruntime(check, factor, status):
    twice(factor)
    found = check(parse(TWICE))
    assert (found.status, found.oracle) == (status, "reference")
    assert ("not the vendor's runtime" in found.summary()[0]) == (status == "passed")


def test_onnxruntime_outranks_a_reference(check):
    reference(source="Gelu", domain="com.microsoft")(lambda x: x)
    assert (found := check(parse(GELU))).status == "passed"
    assert found.oracle == "onnxruntime"


def test_without_an_oracle_later_nodes_are_still_checked(check):
    twice(oracle=False)
    model = parse(f"{X} {{ t = acme.Twice(x)  y = com.microsoft.Gelu(t) }}")
    found = check(model)
    assert (found.status, found.unchecked, found.nodes[1].status) == ("unverified", ["n0"], "passed")
    assert "@reference" in found.reasons[0]
    tanh_for_erf()
    assert check(model).first_mismatch.node == "n1"


def test_a_reference_that_raises_is_named(check):
    twice(oracle=False)
    reference(source="Twice", domain="acme")(lambda x: x.nothing)
    found = check(parse(TWICE))
    assert found.status == "unverified"
    assert "test_oracles.py" in found.reasons[0]
    assert "AttributeError" in found.reasons[0]


def test_a_custom_ops_kernel_judges_its_standard_form(check):
    @register_op(op_type="Double")
    def infer(x: TensorDesc) -> TensorDesc:
        return x

    plant("Twice", lambda op, x: op.custom.Double(x), "acme")
    reference(source="Twice", domain="acme")(lambda x: 2 * x)
    assert "has no kernel" in check(parse(TWICE)).reasons[0]
    numpy_kernel(op_type="Double")(lambda x: x + x)
    assert check(parse(TWICE)).status == "passed"
    lowered = convert(parse(TWICE)).model
    plant("Double", lambda op, x: x * 2, "custom_op")
    assert (found := check(lowered, {"portable": True})).status == "passed"
    assert found.oracle == "kernel"


def test_a_contrib_op_in_the_default_domain_is_run_under_its_own(check):
    found = check(parse(f"{X} {{ y = QuickGelu(x) }}"))
    assert (found.status, found.nodes[0].reason) == ("passed", "onnxruntime ran it as com.microsoft::QuickGelu")


def test_a_custom_op_library_that_does_not_load_is_bad_input():
    with pytest.raises(InputError, match="cannot use the custom op library"):
        verify(parse(GELU), parse(GELU), custom_op_libraries=[__file__])


def test_a_crash_of_onnxruntime_is_survived(check):
    model = parse("""(uint8[n, 8] q, float[n, 8] x) => (uint8[n, 8] r, float[n, 8] y) {
        r = com.microsoft.QLinearLeakyRelu(q, scale, zero, scale)
        y = com.microsoft.Gelu(x)
    }""")
    found = check(with_weights(model, scale=np.float32(0.1), zero=np.uint8(9)))
    assert (found.status, found.unchecked, found.nodes[1].status) == ("unverified", ["n0"], "passed")
    assert "crashed" in found.reasons[0]
