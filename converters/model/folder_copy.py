"""A folder of models and the files that go with them, and a new copy of it that is put in place whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from converters.model.folders import ModelFolders
from converters.model.reading import data_files_of
from converters.model.text import is_model_name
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
    real, real_out = folder.resolve(), _real(out)
    if real.is_relative_to(real_out):
        raise InputError(f"cannot write '{out}': it is, or holds, the folder that is converted; choose another one")
    if real_out.is_relative_to(real) and (found := next(filter(_is_model, out.rglob("*")), None)):
        raise InputError(
            f"cannot write '{out}': it lies in the folder that is converted, so '{found}' may be an original; "
            "remove it, or choose another folder"
        )
    try:
        files = list(_files(folder, ModelFolders(folder / "model"), [real], real_out))
    except OSError as error:
        raise InputError(f"cannot read '{error.filename}': {error.strerror}") from error
    models = [path for path in files if _is_model(path)]
    if not models:
        raise InputError(f"there is no .onnx file in '{folder}' or its subfolders")
    data = {each.resolve() for path in models for each in data_files_of(path)}
    others = [path for path in files if not _is_model(path) and path.resolve() not in data]
    for path in others:
        if shared := _data_among(path, data):
            raise InputError(
                f"'{path}' is a model that would be copied, and needs '{shared.name}', which converting changes; "
                "give it the suffix .onnx, or move it out of the folder"
            )
    return Contents(*([path.relative_to(folder) for path in paths] for paths in (models, others)))


def _real(path: Path) -> Path:
    """Unlike `resolve`, this takes a link to itself."""
    return Path(os.path.realpath(path))


def _data_among(path: Path, files: Collection[Path]) -> Path | None:
    """The first data file of a model whose real path is one of these. A `.json` is taken for a large tokenizer."""
    named = data_files_of(path) if is_model_name(path.name) and path.suffix.lower() != ".json" else ()
    return next((each for each in named if _real(each) in files), None)


def _is_model(path: Path) -> bool:
    """macOS leaves a `._NAME` beside each file on a foreign disk."""
    return path.suffix.lower() == ".onnx" and not path.name.startswith("._")


def _files(folder: Path, own: ModelFolders, above: list[Path], out: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        real = _real(path)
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
        _check_room(source, [*contents.models, *contents.others], out)
        home = next(each for each in (out, *out.absolute().parents) if each.exists())
        staged = _temporary_folder(home)
    try:
        with explained(out):
            for path in contents.others:
                (staged / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source / path, staged / path)
        yield staged
        with explained(out), uninterrupted():
            _move(source, staged, out)
    finally:
        with uninterrupted():
            shutil.rmtree(staged, ignore_errors=True)


def _temporary_folder(home: Path) -> Path:
    (folder := home / f".{secrets.token_hex(8)}.tmp").mkdir()
    return folder


def _check_room(source: Path, files: list[Path], out: Path) -> None:
    for path in (out / each for each in files):
        if path.is_dir():
            raise InputError(f"cannot write '{path}': it is a directory")
        if blocker := next((each for each in path.parents if os.path.lexists(each) and not each.is_dir()), None):
            raise InputError(f"cannot write '{path}': '{blocker}' is not a folder")
        if (place := _real(path.parent)).is_relative_to(_real(source)) and not place.is_relative_to(_real(out)):
            raise InputError(f"cannot write '{path}': a link leads from there into the folder that is converted")


def _check_models_that_stay(staged: Path, files: list[Path], out: Path) -> None:
    """One of them would still load, and compute with another's weights."""
    replaced = {_real((out / each).parent) / each.name for each in files}
    for path in out.rglob("*"):
        stays = not path.is_relative_to(staged) and _real(path.parent) / path.name not in replaced
        if stays and (needed := _data_among(path, replaced)):
            raise InputError(f"cannot write '{needed}': it holds the weights of '{path}'; choose another folder")


def _move(source: Path, staged: Path, out: Path) -> None:
    """Old models leave first and new ones come last, so that not even a kill leaves one beside another's data."""
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(out)
        return
    files = sorted((path.relative_to(staged) for path in staged.rglob("*") if path.is_file()), key=_is_model)
    _check_room(source, files, out)
    _check_models_that_stay(staged, files, out)
    with ExitStack() as undo:
        undo.callback((old := _temporary_folder(out)).rmdir)
        moves = [(out / path, old / str(at)) for at, path in enumerate(files[::-1]) if os.path.lexists(out / path)]
        for origin, place in (*moves, *((staged / path, out / path) for path in files)):
            for folder in reversed([each for each in place.parents if not each.exists()]):
                folder.mkdir()
                undo.callback(folder.rmdir)
            origin.rename(place)
            undo.callback(place.rename, origin)
        undo.pop_all()
    shutil.rmtree(old, ignore_errors=True)
