"""What the tests of the quantized ops share."""

import platform

import numpy as np
import onnxruntime
import pytest
from hypothesis import settings
from hypothesis import strategies as st

from converters.testing import Weight
from converters.testing.strategies import tensors

BYTES = st.sampled_from([np.uint8, np.int8])
FLOATS = st.sampled_from([np.float32, np.float16])
OPERAND_TYPES = st.sampled_from([(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8)])

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="other CPUs have other kernels")


def at_opsets(test):
    """The lowest and the newest. At 28 onnxruntime cannot run the standard QuantizeLinear, so 27 takes other paths."""
    test = settings(max_examples=settings().max_examples * 3 // 5)(test)  # There are many ops to share the time.
    return pytest.mark.parametrize("opset", [None, pytest.param(27, marks=pytest.mark.slow), 28])(test)


def one_of(draw, *choices):
    return draw(st.sampled_from(choices))


def maybe(draw, value):
    return value if draw(st.booleans()) else None


def holder(draw):
    """Makes weights either initializers or graph inputs."""
    wrap = one_of(draw, Weight, np.asarray)
    return lambda array: None if array is None else wrap(array)


def scales(draw, shape=(), dtype=np.float32, low=0.02, high=0.08):
    return draw(tensors(shape, dtype, low=low, high=high))


def grid(draw, dtype, hold=Weight, low=0.02, high=0.08):
    """A scale and a zero point for a whole tensor. Multiples of one number bring many ties."""
    scale = np.full((), low * draw(st.integers(1, 4)), np.float32)
    middle = 128 if dtype == np.uint8 else 0
    zero = draw(tensors((), dtype, low=middle - 40, high=middle + 40))
    return [hold(scale if draw(st.booleans()) else scales(draw, low=low, high=high)), hold(zero)]


def on_one_thread(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def codes(shape, dtype=np.uint8):
    """Fixed bytes over the whole range."""
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def floats(*shape):
    return np.random.default_rng(shape).uniform(0.1, 1, shape).astype(np.float32)
