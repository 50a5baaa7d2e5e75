"""A folder of models and the files that go with them, and a new copy of it that is put in place whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from converters.model.folders import ModelFolders
from converters.model.reading import data_files_of
from converters.model.writing import explained, uninterrupted
from custom_op.errors import InputError

# A clone's history and a download's records describe the original files, and would be wrong about the new ones.
_RECORDS = (".git", ".cache")


class Contents(NamedTuple):
    """Paths are relative to the folder."""

    models: list[Path]
    others: list[Path]
    """All other files, but for the models' external data."""


def read_folder(folder: Path, out: Path) -> Contents:
    """`out` is where the copy will go. It may lie inside the folder, and is then no part of it."""
    real, real_out = folder.resolve(), out.resolve()
    if real.is_relative_to(real_out):
        raise InputError(f"cannot write '{out}': it is, or holds, the folder that is converted; choose another one")
    try:
        files = list(_files(folder, ModelFolders(folder / "model"), [real], real_out))
    except OSError as error:
        raise InputError(f"cannot read '{error.filename}': {error.strerror}") from error
    models = [path for path in files if _is_model(path)]
    if not models:
        raise InputError(f"there is no .onnx file in '{folder}' or its subfolders")
    data = {each.resolve() for path in models for each in data_files_of(path)}
    others = [path for path in files if not _is_model(path) and path.resolve() not in data]
    return Contents(*([path.relative_to(folder) for path in paths] for paths in (models, others)))


def _is_model(path: Path) -> bool:
    """macOS leaves a `._NAME` beside each file on a foreign disk."""
    return path.suffix.lower() == ".onnx" and not path.name.startswith("._")


def _files(folder: Path, own: ModelFolders, above: list[Path], out: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        real = Path(os.path.realpath(path))
        if real == out or path.name in _RECORDS:
            continue
        # A folder from a stranger must not get the user's private files into one that is then published.
        if not own.allow(path, real) and not (_is_model(path) and path.is_file()):
            raise InputError(f"'{path}' is a symbolic link to '{real}', outside the folder; copy the file there")
        if real in above:
            raise InputError(f"'{path}' is a symbolic link to a folder that holds it")
        if path.is_dir():
            yield from _files(path, own, [*above, real], out)
        elif path.is_file():
            yield path
        else:
            raise InputError(f"cannot read '{path}': it is a broken link, or not a regular file")


@contextmanager
def new_folder(source: Path, contents: Contents, out: Path) -> Iterator[Path]:
    """A temporary folder that has the other files already. If the block succeeds, its files move to `out`."""
    with explained(out):
        for path in (*contents.models, *contents.others):
            _check_room(out / path)
        home = next(each for each in (out, *out.absolute().parents) if each.exists())
        (staged := home / f".{secrets.token_hex(8)}.tmp").mkdir()
    try:
        with explained(out):
            for path in contents.others:
                (staged / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / path, staged / path)
        yield staged
        with explained(out), uninterrupted():
            _move(staged, out)
    finally:
        with uninterrupted():
            shutil.rmtree(staged, ignore_errors=True)


def _check_room(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"cannot write '{path}': it is a directory")
    if blocker := next((each for each in path.parents if os.path.lexists(each) and not each.is_dir()), None):
        raise InputError(f"cannot write '{path}': '{blocker}' is not a folder")


def _move(staged: Path, out: Path) -> None:
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(out)
        return
    files = [path.relative_to(staged) for path in staged.rglob("*") if path.is_file()]
    for path in files:
        _check_room(out / path)
    for path in sorted(files, key=_is_model):  # no model is there before its data
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (staged / path).replace(out / path)
