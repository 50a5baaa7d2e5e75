import copy
import ctypes

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from custom_op import (
    DataType,
    ExpandDimsType,
    Format,
    Shape,
    StorageFormat,
    StorageShape,
    Tensor,
    TensorDesc,
    TensorPlacement,
)


@pytest.mark.parametrize(
    ("name", "number", "dtype", "elem_type"),
    [
        ("DT_FLOAT", 0, np.float32, TensorProto.FLOAT),
        ("DT_FLOAT16", 1, np.float16, TensorProto.FLOAT16),
        ("DT_INT16", 6, np.int16, TensorProto.INT16),
        ("DT_INT64", 9, np.int64, TensorProto.INT64),
        ("DT_BOOL", 12, bool, TensorProto.BOOL),
        ("DT_STRING", 13, object, TensorProto.STRING),
        ("DT_BF16", 27, ml_dtypes.bfloat16, TensorProto.BFLOAT16),
        ("DT_INT4", 29, ml_dtypes.int4, TensorProto.INT4),
        ("DT_FLOAT8_E4M3FN", 36, ml_dtypes.float8_e4m3fn, TensorProto.FLOAT8E4M3FN),
    ],
)
def test_data_types(name, number, dtype, elem_type):
    member = DataType[name]
    assert (member, member.to_numpy(), member.to_onnx()) == (number, np.dtype(dtype), elem_type)
    assert DataType.from_numpy(dtype) is DataType.from_onnx(elem_type) is member


@pytest.mark.parametrize(
    "convert",
    [DataType.DT_QINT8.to_numpy, lambda: DataType.from_onnx(TensorProto.UINT4), lambda: DataType.from_onnx(999)],
)
def test_types_without_a_counterpart(convert):
    with pytest.raises(ValueError):
        convert()


def test_enum_numbers():
    assert (DataType.DT_MAX, Format.FORMAT_ND, Format.FORMAT_NDHWC, Format.FORMAT_NCDHW, Format.FORMAT_MAX) == (
        43,
        2,
        27,
        30,
        53,
    )


def test_shape():
    shape = Shape()
    assert (shape.is_scalar(), shape.size) == (True, 1)
    shape.append_dim(2).append_dim(np.int32(5)).set_dim(1, 3)
    assert (shape.dims, shape.dim_num, shape.size, shape.get_dim(0), repr(shape)) == ([2, 3], 2, 6, 2, "Shape([2, 3])")
    for index in (2, -1):
        with pytest.raises(ValueError, match="out of range"):
            shape.set_dim(index, 1)
    assert Shape([-1, -1]).size == -1
    shape.set_scalar()
    assert shape.dims == []


def test_a_desc_owns_its_shape():
    source = StorageShape([6], [2, 3])
    desc = TensorDesc(source, DataType.DT_UNDEFINED)
    source.set_origin_shape(Shape([7]))
    assert (desc.dims, desc.shape.storage_shape.dims) == ([6], [2, 3])
    desc.shape = source
    source.origin_shape.set_dim(0, 8)
    desc.shape.origin_shape.append_dim(1)
    assert repr(desc) == "TensorDesc([7, 1], DataType.DT_UNDEFINED)"
    assert copy.deepcopy(desc) == desc
    desc.shape = None
    assert desc.shape == StorageShape()


@pytest.mark.parametrize(
    ("shape", "data_type", "error"),
    [
        *[(shape, DataType.DT_FLOAT, TypeError) for shape in ((1,), "1", [True], [1.0], 3)],
        ([1] * 1024, DataType.DT_FLOAT, ValueError),
        ([], 0, TypeError),
        ([], DataType.DT_MAX, ValueError),
    ],
)
def test_bad_descs(shape, data_type, error):
    with pytest.raises(error):
        TensorDesc(shape, data_type)


def test_formats():
    expand = ExpandDimsType("100")
    expand.set_expand_index(2)
    layout = StorageFormat(Format.FORMAT_NCHW, Format.FORMAT_NC1HWC0, expand)
    assert layout.expand_dims_type == ExpandDimsType(3 << 56 | 0b101)
    assert (expand.full_size, [expand.is_expand_index(index) for index in range(3)]) == (3, [True, False, True])
    layout.set_origin_format(Format.FORMAT_ND), layout.set_storage_format(Format.FORMAT_ND)
    layout.set_expand_dims_type(ExpandDimsType())
    assert layout == StorageFormat()


def test_a_tensor_is_row_major_memory_of_its_own():
    source = np.arange(6, dtype=np.int16).reshape(2, 3).T
    tensor = Tensor(source)
    assert (tensor.size, tensor.shape_size, tensor.dims, tensor.placement) == (12, 6, [3, 2], TensorPlacement.ON_HOST)
    memory = (ctypes.c_int16 * 6).from_address(tensor.addr)
    assert list(memory) == [0, 3, 1, 4, 2, 5]
    memory[1], tensor.numpy()[0, 0] = 9, 8
    assert np.asarray(tensor)[0].tolist() == memory[:2] == [8, 9]
    assert source[0].tolist() == [0, 3]


def test_int4_is_packed_at_its_address():
    tensor = Tensor(np.array([1, -2, 7], ml_dtypes.int4))
    assert ctypes.string_at(tensor.addr, tensor.size) == b"\xe1\x07"
    ctypes.memmove(tensor.addr, b"\x8f\x03", 2)
    assert tensor.numpy().tolist() == [-1, -8, 3]
    tensor.numpy()[0] = 2
    assert ctypes.string_at(tensor.addr, 2) == b"\x82\x03"
