import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from converters.testing import (
    NodeCase,
    Weight,
    broadcastable_shapes,
    check_custom_op,
    check_declines,
    check_plugin,
    isolated_registry,  # noqa: F401
    nodes,
    shapes,
    tensors,
)
from onnx_plugin import decomposition, reference
from onnx_plugin.registry import get_registered_onnx_plugins

PLUGINS = [Path(__file__).with_name("plugins.py")]
X = np.float32([[1, -2, 3], [0.5, 4, -6]])


def acme(op_type, inputs, attrs=None, **fields):
    return NodeCase(op_type, inputs, attrs or {}, domain="acme", **fields)


@pytest.mark.parametrize(
    "case",
    [
        acme("AddNorm", [X, X, Weight(X[0]), None], {"epsilon": None}, outputs=[False, True]),
        acme("Leak", [X * 0], {"slope": 0.5}, version=2),
        acme("Leak", [X[:0]]),
        acme("Leak", [Weight(X)]),
        NodeCase("QuickGelu", [X.astype(np.float16)], outputs=[np.float16]),
    ],
    ids=["slots", "constant output", "empty", "no graph input", "declared output"],
)
def test_a_correct_plugin_passes(case):
    assert check_plugin(case, plugins=PLUGINS, opset=21, dynamic=True).report.opset == 21


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (acme("Nonesuch", [X]), "no plugin claims it"),
        (NodeCase("Relu", [X], domain=""), "no plugin claims Relu"),
        (acme("Dense", [X, X], {"activation": "sign"}), "the activation sign is not known"),
        (acme("Dense", [X, X.astype(int)], {"activation": "none"}), r"plugins\.py:\d+"),
        (acme("Lookup", [X, np.int32([0])]), "not verified"),
    ],
)
def test_whatever_is_not_proved_fails(case, message):
    with pytest.raises(AssertionError, match=message):
        check_plugin(case, plugins=PLUGINS)


def test_check_declines():
    sign = acme("Dense", [X, X], {"activation": "sign"})
    check_declines(sign, match="sign is not", plugins=PLUGINS)
    for case, message in (
        (sign, "declined without"),
        (acme("Leak", [X]), "was converted"),
        (acme("No", [X]), "no plugin"),
    ):
        with pytest.raises(AssertionError, match=message):
            check_declines(case, match="other", plugins=PLUGINS)


@pytest.mark.parametrize("repeat", [1, 2])
@pytest.mark.usefixtures("isolated_registry")
def test_a_failure_shrinks_and_registrations_end_with_the_test(repeat):
    assert get_registered_onnx_plugins() == []
    decomposition(source="Soft", domain="acme")(lambda op, x: op.Softmax(x, axis=0))
    reference(source="Soft", domain="acme")(lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True))

    @given(tensors(shapes(min_rank=1)))
    def holds(x):
        check_plugin(acme("Soft", [x]))

    with pytest.raises(AssertionError, match="beyond the tolerance") as caught:
        holds() if repeat == 1 else check_plugin(acme("Soft", [X[:, :1]]))
    assert caught.value.case.arrays[0].size == 2


@given(nodes("ScaleShift", plugins=PLUGINS, inputs={"x": tensors((2, 3)), "shift": st.none() | tensors((3,))}))
def test_a_custom_op_agrees_with_itself(case):
    x, shift = case.arrays
    [y] = check_custom_op(case, plugins=PLUGINS)
    np.testing.assert_allclose(y, x * case.given_attrs.get("gain", 1) + (0 if shift is None else shift))


def test_a_missing_standard_form_must_be_owned_up_to():
    case = NodeCase("Twice", [X], domain="custom_op")
    assert check_custom_op(case, plugins=PLUGINS, standard_form=False)[0].shape == (2, 6)
    with pytest.raises(AssertionError, match="no standard form"):
        check_custom_op(case, plugins=PLUGINS)


@given(st.sampled_from(["Where", "Clip", "Sum", "Gelu", "FusedMulAdd"]).flatmap(nodes))
def test_nodes_bind_to_their_op(case):
    arrays = [array for array in case.arrays if array is not None]
    np.broadcast_shapes(*(array.shape for array in arrays))
    assert len({array.dtype for array in arrays[case.op_type == "Where" :]}) == 1
    assert case.op_type != "Where" or arrays[0].dtype == bool
    assert case.domain == ("custom_op" if case.op_type == "FusedMulAdd" else "")


@settings(max_examples=60)
@given(st.data(), st.sampled_from([np.float16, ml_dtypes.bfloat16, np.uint8, np.int64, ml_dtypes.int4]))
def test_tensors(data, dtype):
    one, other = data.draw(broadcastable_shapes(2, base=(3, 1)))
    np.broadcast_shapes(one, other, (3, 1))
    x = data.draw(tensors(one, dtype, low=2, high=5))
    assert (type(x), x.shape, x.dtype) == (np.ndarray, one, dtype)
    assert ((x >= 2) & (x <= 5)).all()
    assert (data.draw(tensors((30,), dtype)) != data.draw(tensors((30,), dtype))).any()


def test_special_values_turn_up():
    assert np.isnan(find(tensors((9,), specials=[np.nan]), lambda x: np.isnan(x).any(), settings=settings())).any()


def test_a_case_prints_as_the_code_that_rebuilds_it():
    odd = np.array([np.inf, np.nan, 0.1], ml_dtypes.bfloat16)
    case = acme(
        "A", [odd, None, Weight(np.int8(3)), X[:0]], {"t": X / 3, "s": ["'"]}, outputs=[np.int32, False], version=2
    )
    assert eval(repr(case)).model() == case.model()


def test_without_the_extra_the_import_says_what_to_install():
    program = "import sys; sys.modules['hypothesis'] = None; import converters.testing"
    assert "onnx-plugin[test]" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
