import io
import pickle
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from onnx.parser import parse_model

from converters.model import read_model
from converters.runtime.arrays import read_arrays, read_recorded_outputs, write_arrays
from custom_op.errors import InputError, OnnxPluginError

X, IDS = np.float32([[1, 2], [3, 4]]), np.int64([5, 6, 7])


def model(inputs="float[n,2] x, int64[3] ids"):
    return read_model(parse_model(f'<opset_import: ["": 18]> g ({inputs}) => (float y) {{ y = Identity(x) }}'))


def as_npz(folder):
    np.savez_compressed(folder / "in.npz", ids=IDS, x=X)
    return folder / "in.npz"


def as_npy_files(folder):
    np.save(folder / "x.npy", np.asfortranarray(X))
    np.save(folder / "ids.npy", IDS)
    return folder


def as_test_data(folder, tensors=((X, ""), (IDS, "other"))):
    for index, (array, name) in enumerate(tensors):
        (folder / f"input_{index}.pb").write_bytes(numpy_helper.from_array(array, name).SerializeToString())
    return folder


def as_named_test_data(folder):
    return as_test_data(folder, [(IDS, "ids"), (X, "x")])


@pytest.mark.parametrize("save", [as_npz, as_npy_files, as_test_data, as_named_test_data])
def test_each_format(tmp_path, save):
    feeds, notes = read_arrays(save(tmp_path), model())
    assert feeds.keys() == {"x", "ids"} and notes == []
    np.testing.assert_array_equal(feeds["x"], X, strict=True)
    np.testing.assert_array_equal(feeds["ids"], IDS, strict=True)


def test_recorded_outputs(tmp_path):
    assert read_recorded_outputs(as_npz(tmp_path), model()) == {}
    (tmp_path / "output_0.pb").write_bytes(numpy_helper.from_array(X).SerializeToString())
    np.testing.assert_array_equal(read_recorded_outputs(tmp_path, model())["y"], X)


@pytest.mark.parametrize(
    ("declared", "saved", "expected"),
    [
        ("float", np.float64([0.1, -np.inf, np.nan, 1e-60]), np.float32([0.1, -np.inf, np.nan, 0])),
        ("float16", np.float64([0.1, 60000]), np.float16([0.1, 60000])),
        ("bfloat16", np.float32([1.5]), np.array([1.5], ml_dtypes.bfloat16)),
        ("int64", np.int32([-5]), np.int64([-5])),
        ("int32", np.int64([2**31 - 1]), np.int32([2**31 - 1])),
        ("int64", np.float64([3, -1]), np.int64([3, -1])),
        ("float", np.int64([1, 0]), np.float32([1, 0])),
        ("bool", np.int64([1, 0]), np.array([True, False])),
        ("int4", np.int8([-8, 7]), np.array([-8, 7], ml_dtypes.int4)),
        ("float", np.float64([1e300]), "cannot hold its value 1e+300"),
        ("float16", np.float64([1e-12, 2e-12]), "cannot hold"),
        ("float16", np.float32([1, -1e9]), "cannot hold its value -1000000000"),
        ("int32", np.int64([1, 2**31]), "cannot hold its value 2147483648"),
        ("uint64", np.int64([-1]), "cannot hold its value -1"),
        ("int64", np.float32([0.5]), "cannot hold its value 0.5"),
        ("int64", np.float32([np.nan]), "cannot hold its value nan"),
        ("float", np.int64([2**24 + 1]), "cannot hold"),
        ("bool", np.int64([2]), "cannot hold its value 2"),
        ("int4", np.int8([8]), "cannot hold its value 8"),
        ("float", np.array(["1"]), "expects float32"),
        ("float", np.complex64([1]), "expects float32"),
        ("string", np.float32([1]), "expects strings"),
    ],
)
def test_a_cast_loses_nothing_that_matters(tmp_path, declared, saved, expected):
    np.savez(tmp_path / "in.npz", x=saved)
    if isinstance(expected, str):
        with pytest.raises(InputError) as caught:
            read_arrays(tmp_path / "in.npz", model(f"{declared}[n] x"))
        assert expected in str(caught.value) and "'x'" in str(caught.value)
    else:
        feeds, notes = read_arrays(tmp_path / "in.npz", model(f"{declared}[n] x"))
        np.testing.assert_array_equal(feeds["x"], expected, strict=True)
        assert notes == [f"input 'x' was cast from {saved.dtype} to {expected.dtype}"]


def test_bfloat16_as_numpy_saves_it(tmp_path):
    np.savez(tmp_path / "in.npz", x=X.astype(ml_dtypes.bfloat16))
    feeds, _ = read_arrays(tmp_path / "in.npz", model("bfloat16[2,2] x"))
    np.testing.assert_array_equal(feeds["x"], X.astype(ml_dtypes.bfloat16), strict=True)


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def overstated():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 2)})
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    return buffer.getvalue()


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("an input file was unpickled",)


BROKEN = {
    "no array is given for 'ids'": npz(x=X),
    "no input 'arr_0'; its inputs are 'x', 'ids'": npz(x=X, ids=IDS, arr_0=X),
    "'x' has shape [4], but the model expects [n, 2]": npz(x=X.ravel(), ids=IDS),
    "'ids' has shape [2], but the model expects [3]": npz(x=X, ids=IDS[:2]),
    "pickled objects": npz(x=np.array([Explosive()], object), ids=IDS),
    "not an .npz file": pickle.dumps(Explosive()),
    "it is not an .npz": b"",
    "not a zip file": npz(x=X, ids=IDS)[:200],
    "cut short": overstated(),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_names_the_cause(tmp_path, cause):
    (tmp_path / "in.npz").write_bytes(BROKEN[cause])
    with pytest.raises(InputError) as caught:
        read_arrays(tmp_path / "in.npz", model())
    assert cause in str(caught.value) and "in.npz" in str(caught.value)


def test_damaged_files_are_read_or_refused(tmp_path):
    rng, wanted, refused = random.Random(0), model(), 0
    for folder, save in (("a", as_npz), ("b", as_npy_files), ("c", as_test_data)):
        (tmp_path / folder).mkdir()
        path = save(tmp_path / folder)
        file = min((tmp_path / folder).iterdir())
        whole = file.read_bytes()
        for _ in range(80):
            damaged = bytearray(whole)
            damaged[rng.randrange(len(whole))] = rng.randrange(256)
            file.write_bytes(damaged)
            try:
                assert read_arrays(path, wanted)[0].keys() == {"x", "ids"}
            except InputError:
                refused += 1
    assert refused > 50


def test_test_data_cannot_point_at_another_file(tmp_path):
    tensor = numpy_helper.from_array(X)
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="../other.bin")
    (as_test_data(tmp_path) / "input_0.pb").write_bytes(tensor.SerializeToString())
    with pytest.raises(InputError, match="in another file"):
        read_arrays(tmp_path, model())


def test_written_files_load_without_pickle(tmp_path):
    arrays = {
        "file": X,
        "a/b:0": X.astype(ml_dtypes.bfloat16),
        "text": np.array(["é"], object),
        "list": [IDS, X],
        "scores": [{"cat": 0.5}],
        "absent": None,
    }
    write_arrays(tmp_path / "out", arrays)
    expected = {"file": X, "a/b:0": X, "text": ["é"], "list.0": IDS, "list.1": X}
    np.testing.assert_equal(
        dict(np.load(tmp_path / "out")), expected | {"scores.0.keys": ["cat"], "scores.0.values": [0.5]}
    )
    write_arrays(tmp_path / "out", {"x": [X, X[0]]})
    np.testing.assert_equal(read_arrays(tmp_path / "out", model("seq(float[]) x"))[0], {"x": [X, X[0]]})


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    with pytest.raises(OnnxPluginError, match="cannot write"):
        write_arrays(tmp_path / ("long" * 80), {"x": X})
    assert list(tmp_path.iterdir()) == []


def test_missing_folders_are_created_and_a_folder_is_no_output(tmp_path):
    write_arrays(tmp_path / "new/out.npz", {"x": X})
    np.testing.assert_equal(dict(np.load(tmp_path / "new/out.npz")), {"x": X})
    with pytest.raises(InputError, match="is a directory"):
        write_arrays(tmp_path / "new", {"x": X})
