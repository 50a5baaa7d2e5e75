"""ONNX's node test suite: whatever plain onnxruntime passes, Session passes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from converters import Session


def plain_session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def as_value(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def assert_close(actual, expected, case):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, case)
    elif expected is None:
        assert actual is None
    elif expected.dtype.kind in "OSU":
        np.testing.assert_array_equal(actual, expected)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=case.rtol, atol=case.atol)


def fault(open_session, case):
    try:
        session = open_session(case.model)
        for inputs, outputs in case.data_sets:
            feeds = {port.name: as_value(value) for port, value in zip(case.model.graph.input, inputs, strict=False)}
            assert_close(session.run(None, feeds), [as_value(value) for value in outputs], case)
    except Exception as error:
        return error
    return None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_session_passes_every_case_that_onnxruntime_passes():
    cases = [case for case in collect_testcases(None) if fault(plain_session, case) is None]
    assert len(cases) > 1500
    assert {case.name: error for case in cases if (error := fault(Session, case))} == {}
