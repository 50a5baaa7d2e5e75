import ml_dtypes
import numpy as np
import pytest

from converters.verification.tolerances import Allowance, coarsest, compare, one_step
from onnx_plugin import Tolerance

NAN, INF = np.nan, np.inf
CODES = np.arange(100, 130, dtype=np.uint8)


def floats(*values, dtype=np.float32):
    return np.array(values, dtype)


@pytest.mark.parametrize(
    ("expected", "actual", "agree"),
    [
        (floats(10, 0), floats(10, 3e-6), True),
        (floats(10, 0), floats(10, 2e-4), False),
        (floats(1e-20, 0), floats(1e-20, 2e-25), False),
        (floats(10, 0, dtype=np.float16), floats(10, 0.01, dtype=np.float16), True),
        (floats(10, 0, dtype=np.float64), floats(10, 3e-6, dtype=np.float64), False),
        (floats(10, 1, dtype=ml_dtypes.bfloat16), floats(10, 1.1, dtype=ml_dtypes.bfloat16), True),
        (floats(NAN, INF, 1), floats(NAN, INF, 1.000001), True),
        (floats(NAN, 1), floats(0, 1), False),
        (floats(0, 1), floats(NAN, 1), False),
        (floats(INF, 1), floats(-INF, 1), False),
        (floats(INF, 1), floats(3e38, 1), False),
        (floats(INF, 1), floats(INF, 2), False),
        (floats(-3e38, 1), floats(-3e38, 1.01), False),
        (floats(-10000, 1), floats(-10000.001, 1), True),
        (floats(1, 2), floats(1, 2, dtype=np.float64), False),
        (floats(1, 1), floats(1), False),
        (np.float32(1), np.float32(1.1), False),
        (np.array([2**62]), np.array([2**62 + 1]), False),
        (np.array([True]), np.array([False]), False),
        (np.array(["a"], object), np.array(["b"], object), False),
        ([floats(1), floats(2)], [floats(1), floats(2.000001)], True),
        ([floats(1), floats(2)], [floats(1)], False),
        ([{1: 0.5, 2: 0.5}], [{2: 0.5, 1: 0.5}], True),
        ([{1: 0.5}], [{1: 0.6}], False),
        (None, floats(1), False),
    ],
)
def test_agreement(expected, actual, agree):
    precision = coarsest([expected.dtype] if isinstance(expected, np.ndarray) else [])
    assert (compare(expected, actual, Allowance(precision.node)).problem is None) == agree


@pytest.mark.parametrize(("step", "every", "agree"), [(1, 5, True), (2, 30, False), (1, 1, False)])
def test_a_few_quantized_values_may_be_one_step_off(step, every, agree):
    actual = CODES.copy()
    actual[::every] -= step
    assert (compare(CODES, actual, Allowance(0, stated=[one_step(CODES)])).problem is None) == agree


@pytest.mark.parametrize("arguments", [{"reason": ""}, {"atol": -1}, {"rtol": NAN}, {"share": 2}])
def test_a_tolerance_is_validated(arguments):
    with pytest.raises(ValueError, match="Tolerance needs"):
        Tolerance(**{"reason": "why", **arguments})
