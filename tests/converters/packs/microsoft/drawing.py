"""Tables of node strategies, and the one property that runs them against the oracle."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from converters.testing import Weight, check_plugin, shapes, tensors

OLDEST, NEWEST = 13, 28


class Draw:
    """Short spellings of the draws that every node strategy makes. `dtype` is that of the node's float tensors."""

    def __init__(self, draw, dtype):
        self._draw, self.dtype = draw, dtype

    def one(self, *options):
        return self._draw(st.sampled_from(options))

    def flag(self):
        return self._draw(st.booleans())

    def size(self, low=1, high=4):
        return self._draw(st.integers(low, high))

    def shape(self, min_rank, max_rank=None, min_size=1, max_size=4):
        return self._draw(
            shapes(min_rank=min_rank, max_rank=max_rank or min_rank, min_size=min_size, max_size=max_size)
        )

    def tensor(self, *shape, dtype=None, **limits):
        return self._draw(tensors(shape, dtype or self.dtype, **limits))

    def ids(self, *shape, below, dtype=np.int32):
        return self.tensor(*shape, dtype=dtype, low=0, high=below - 1)

    def either(self, array):
        """As a graph input or as an initializer."""
        return Weight(array) if self.flag() else array

    def weight(self, *shape, **options):
        return self.either(self.tensor(*shape, **options))

    def maybe(self, value):
        return value if self.flag() else None

    def window(self, spatial):
        """The attributes that convolutions and pools share. Every window fits an input of size 5."""
        auto_pad = self.one(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        kernel = self.shape(spatial, max_size=3)
        pads = [self.size(0, size - 1) for size in kernel * 2] if auto_pad in (None, "NOTSET") else None
        strides = self.maybe(self.shape(spatial, max_size=2))
        return {"auto_pad": auto_pad, "kernel_shape": kernel, "pads": self.maybe(pads), "strides": strides}

    def convolution(self):
        """Attributes, an input and a weight, with channels first."""
        spatial, group = self.one(2, 1, 3), self.size(1, 2)
        attrs = self.window(spatial) | {"group": None if group == 1 else group}
        if "SAME" not in (attrs["auto_pad"] or ""):  # onnxruntime refuses the two together.
            attrs["dilations"] = self.maybe(self.shape(spatial, max_size=2))
        weight = self.tensor(group * self.size(1, 2), self.size(1, 2), *attrs["kernel_shape"])
        x = self.tensor(self.size(1, 2), group * weight.shape[1], *self.shape(spatial, min_size=5, max_size=6))
        return attrs | {"kernel_shape": self.maybe(attrs["kernel_shape"])}, x, weight


class Strategies:
    """Functions from a `Draw` to a `NodeCase`. `property()` makes the test that checks them all."""

    def __init__(self):
        self._rows = []

    def add(self, dtypes=("float32", "float16"), opsets=(OLDEST, NEWEST)):
        def register(build):
            self._rows += [pytest.param(build, dtypes, opset, id=f"{build.__name__}-{opset}") for opset in opsets]
            return build

        return register

    def property(self):
        @pytest.mark.parametrize(("build", "dtypes", "opset"), self._rows)
        @settings(max_examples=settings().max_examples // 3)
        @given(data=st.data())
        def test(build, dtypes, opset, data):
            case = data.draw(st.composite(lambda draw: build(Draw(draw, draw(st.sampled_from(dtypes)))))())
            if opset < OLDEST:  # That is the model's opset, which the conversion raises.
                case = replace(case, version=opset)
            check_plugin(case, opset=max(opset, OLDEST), dynamic=data.draw(st.booleans(), label="dynamic"))

        return test
