"""`convert FOLDER -o OUT`."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from converters.cli import main
from tests.models import assert_same, op_types, parse, random_feeds, run

GELU = "(float[2, 512] x) => (float[2, 512] y) { y = com.microsoft.BiasGelu(x, bias) }"


def save(path, text=GELU, data=None):
    model = parse(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.linspace(-1, 1, 512, dtype=np.float32), "bias"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf", save_as_external_data=bool(data), location=data, size_threshold=0)


def link(path, target):
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(target)


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def convert(capsys):
    def call(*arguments):
        status = main(["convert", *map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return call


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "in/model.onnx", data="model.onnx_data")
    save(tmp_path / "in/parts/Encoder.ONNX")
    (tmp_path / "in/tokenizer.json").write_text("{}")
    (tmp_path / "in/parts/._Encoder.ONNX").write_bytes(b"\0\5")
    (tmp_path / "in/.git").mkdir()
    (tmp_path / "in/.git/HEAD").write_text("main")
    return tmp_path / "in"


def test_every_model_is_converted_and_the_other_files_are_copied(convert, folder, tmp_path):
    status, report = convert(folder, "-o", f"{tmp_path}/new/out/")
    out, names = tmp_path / "new/out", ["model.onnx", "parts/Encoder.ONNX"]
    assert (status, report["verification"]["status"], list(report["models"])) == (0, "passed", names)
    assert report["converted"] == {"com.microsoft::1::BiasGelu": 2}
    assert set(files(out)) == {*names, "model.onnx_data", "tokenizer.json", "parts/._Encoder.ONNX"}
    assert [path.name for path in out.parent.iterdir()] == ["out"]
    for name in names:
        model = onnx.load(out / name, format="protobuf")
        assert "BiasGelu" not in op_types(model)
        assert_same(run(out / name, random_feeds(model)), run(folder / name, random_feeds(model)))


@pytest.mark.parametrize("exists", [False, True])
def test_one_model_that_fails_leaves_the_output_as_it_was(convert, folder, tmp_path, exists):
    save(folder / "z.onnx", GELU.replace("com.microsoft", "acme"))
    if exists:
        save(tmp_path / "out/model.onnx")
    before = files(tmp_path), sorted(tmp_path.rglob("*"))
    status, report = convert(folder, "-o", tmp_path / "out")
    assert (status, report["unsupported"]) == (1, {"acme::1::BiasGelu": 1})
    assert report["error"].startswith("z.onnx: 1 node cannot be converted")
    assert (files(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_a_second_run_replaces_its_own_files_and_keeps_the_rest(convert, folder):
    out = folder.parent / "converted"
    assert convert(folder, "-o", out, "--no-verify")[0] == 0
    first = files(out)
    (out / "notes.txt").write_text("mine")
    (out / "tokenizer.json").write_text("stale")
    assert convert(folder, "-o", out, "--no-verify")[0] == 0
    assert files(out) == first | {"notes.txt": b"mine"}


def test_the_output_may_lie_in_the_input(convert, folder):
    assert convert(folder, "-o", folder / "converted", "--no-verify")[0] == 0
    assert (folder / "converted/parts/Encoder.ONNX").is_file()


@pytest.mark.parametrize("fails", range(6))
def test_a_move_that_fails_is_undone(convert, folder, tmp_path, monkeypatch, fails):
    """Two old files leave, and then the new ones come. At no point does a model lie beside another's data."""
    out, rename, calls = tmp_path / "out", Path.rename, []
    save(out / "model.onnx", GELU.replace("2, 512", "3, 512"), data="model.onnx_data")
    (out / "model.onnx_data").write_bytes(bytes(2048))
    before = files(out), sorted(out.rglob("*"))

    def failing(origin, place):
        calls.append(origin)
        if (out / "model.onnx").exists():
            assert len({(out / name).read_bytes() == before[0][name] for name in before[0]}) == 1
        if len(calls) == fails + 1:
            raise PermissionError(13, "Permission denied")
        return rename(origin, place)

    monkeypatch.setattr(Path, "rename", failing)
    status, report = convert(folder, "-o", out, "--no-verify")
    assert (status, "Permission denied" in report["error"]) == (2, True)
    assert (files(out), sorted(out.rglob("*"))) == before


@pytest.mark.parametrize("page", ["in/tokenizer.json", "in/model.onnx_data", "out/tokenizer.json", "out/model.onnx"])
def test_a_report_takes_the_place_of_no_file(convert, folder, tmp_path, page):
    shutil.rmtree(folder / "parts")
    before = files(tmp_path)
    status, report = convert(folder, "-o", tmp_path / "out", "--report", tmp_path / page)
    assert (status, "would overwrite" in report["error"], files(tmp_path)) == (2, True, before)


def test_each_model_takes_the_shapes_of_its_own_inputs(convert, tmp_path):
    for name in "ab":
        save(tmp_path / f"in/{name}.onnx", f"(float[n, 512] {name}) => (float[n, 512] y) {{ y = Add({name}, bias) }}")
    flags = [tmp_path / "in", "-o", tmp_path / "deep/out", "--static", "--shape", "a:1x512"]
    assert "no model in" in convert(*flags, "--shape", "c:2x512")[1]["error"]
    assert (convert(*flags)[0], (tmp_path / "deep").exists()) == (2, False)
    assert convert(*flags, "--shape", "b:3x512")[0] == 0
    outputs = (onnx.load(tmp_path / f"deep/out/{name}.onnx").graph.output[0] for name in "ab")
    assert [each.type.tensor_type.shape.dim[0].dim_value for each in outputs] == [1, 3]


def test_a_hub_cache_gives_real_files(convert, folder, tmp_path):
    repository = tmp_path / "hub/models--acme--tiny"
    snapshot = repository / "snapshots/0123"
    (snapshot / "onnx").mkdir(parents=True)
    (repository / "blobs").mkdir()
    for at, name in enumerate(["onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"]):
        (folder / name.removeprefix("onnx/")).rename(repository / f"blobs/{at}")
        (snapshot / name).symlink_to("../" * (2 + name.count("/")) + f"blobs/{at}")
    status, report = convert(snapshot, "-o", tmp_path / "out")
    assert (status, report["verification"]["status"]) == (0, "passed")
    assert set(files(tmp_path / "out")) == {"onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"}
    assert not any(path.is_symlink() for path in (tmp_path / "out").rglob("*"))


@pytest.mark.parametrize(
    ("prepare", "output", "message"),
    [
        (lambda folder: None, "in", "the folder that is converted"),
        (lambda folder: None, ".", "the folder that is converted"),
        (lambda folder: (folder.parent / "out").write_text(""), "out", "is not a folder"),
        (lambda folder: (folder.parent / "out/model.onnx").mkdir(parents=True), "out", "it is a directory"),
        (lambda folder: (folder / "link").symlink_to("../secret"), "out", "outside the folder"),
        (lambda folder: (folder / "link").symlink_to("gone"), "out", "broken link"),
        (lambda folder: (folder / "parts/link").symlink_to(".."), "out", "a folder that holds it"),
        (lambda folder: None, "in/parts", "Encoder.ONNX' may be an original"),
        (lambda folder: link(folder.parent / "out/parts", "../in/parts"), "out", "into the folder that is converted"),
        (lambda folder: link(folder.parent / "out", "out"), "out", "is not a folder"),
        (lambda folder: shutil.copy(folder / "model.onnx", folder / "twin.pb"), "out", "needs 'model.onnx_data'"),
        (lambda folder: save(folder.parent / "out/other.onnx", data="model.onnx_data"), "out", "the weights of"),
        (lambda folder: (folder / "bad.onnx").write_text("<html>"), "out", "bad.onnx: cannot read"),
        (lambda folder: [path.unlink() for path in folder.rglob("*.[oO][nN][nN][xX]")], "out", "no .onnx file"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(convert, folder, tmp_path, prepare, output, message):
    (tmp_path / "secret").write_text("key")
    prepare(folder)
    before = files(tmp_path)
    status, report = convert(folder, "-o", tmp_path / output)
    assert (status, message in report["error"], files(tmp_path)) == (2, True, before), report["error"]
