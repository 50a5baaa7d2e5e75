"""Writing a model so that, whatever happens, the old one or the new one is there whole."""

import errno
import itertools
import os
import re
import secrets
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from onnx import ModelProto

from converters.model.copying import Progress, write_pieces
from converters.model.folders import link_chain, without_folder_links
from converters.model.layout import Layout
from converters.model.names import is_utf8_on_disk
from converters.model.reading import data_files_of
from converters.model.text import print_text, text_format_of
from converters.model.weights import Model
from custom_op.errors import InputError, OnnxPluginError

_BAD_PATH = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG}
_INTERRUPTS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@dataclass(frozen=True)
class Written:
    """A committed model, its data file if it has one, and the data files that only the model it replaced used."""

    path: Path
    data_file: Path | None
    unneeded: tuple[Path, ...]


@contextmanager
def stage(
    model: Model, out: str | os.PathLike[str], progress: Progress | None = None, *, keeps_data_name: bool = False
) -> Iterator["Staged"]:
    """Writes the model beside `out`, which only `commit` touches. Leaving the block without that removes all."""
    staged = Staged(model, file_path(out), keeps_data_name)
    try:
        with explained(Path(out)):
            staged.write(progress)
        yield staged
    finally:
        with uninterrupted():
            staged.discard()


def file_path(out: str | os.PathLike[str]) -> Path:
    """`Path` would drop the slash that says that a folder is meant."""
    if os.path.basename(out) in ("", "."):
        raise InputError(f"cannot write '{os.fspath(out)}': it is a directory; name the output file")
    return Path(out)


@contextmanager
def explained(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = InputError if error.errno in _BAD_PATH else OnnxPluginError
        raise kind(f"cannot write '{out}': {error.strerror or error}") from error


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C and requests to terminate back until the block ends."""
    numbers = _INTERRUPTS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    held: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda caught, frame: held.append(caught))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


class Staged:
    """A model that is on disk but not yet in place."""

    path: Path
    """The whole model in binary form, under a temporary name."""

    def __init__(self, model: Model, out: Path, keeps_data_name: bool) -> None:
        self._model = model
        self._first_names = [path.name for path in model.weights.data_files][: int(keeps_data_name)]
        self._out = out
        self._folder = out.absolute().parent
        self._created: list[Path] = []
        self._data_file: Path | None = None
        self._committing = False

    def write(self, progress: Progress | None) -> None:
        target = self._folder / self._out.name
        self._mode = _check_target(self._model, self._out)
        self._old_files = data_files_of(target)
        self._unneeded = _unneeded(self._old_files, self._model, target)
        layout = Layout(self._model)
        self._folder.mkdir(parents=True, exist_ok=True)
        if layout.needs_data_file:
            with self._claim(self._data_names()) as file:
                self._data_file = self._created[-1]
                write_pieces(file, layout.data_pieces(self._data_file.name), "Copying weights", progress)
            _sync_folder(self._folder)
        with self._claim(self._temporary_names()) as file:
            self.path = self._final = self._created[-1]
            write_pieces(file, layout.model_pieces(), "Writing the model", progress)
        if form := text_format_of(self._out):
            text = print_text(ModelProto.FromString(self.path.read_bytes()), form)
            with self._claim(self._temporary_names()) as file:
                self._final = self._created[-1]
                write_pieces(file, [text], "Writing the model as text", progress)

    def commit(self) -> Written:
        """Renames the model into place. A link at that name is replaced, never written through."""
        self._committing = True
        with explained(self._out):
            os.replace(self._final, self._folder / self._out.name)
        _sync_folder(self._folder)
        return Written(self._out, self._data_file and self._out.with_name(self._data_file.name), self._unneeded)

    def discard(self) -> None:
        # The folder is asked, not a flag: Ctrl-C may come between the rename and the next statement.
        committed = self._committing and not os.path.lexists(self._final)
        for path in reversed(self._created):
            if not (committed and path == self._data_file):
                with suppress(OSError):
                    path.unlink()

    def _data_names(self) -> Iterator[str]:
        # onnx refuses a location with `..` or a leading `#`, and one must be UTF-8 and mean the same on Windows.
        stem = re.sub(r"^#|\.(?=\.|$)|[\\:\ud800-\udfff]", "_", self._out.name)
        if not is_utf8_on_disk(stem):
            stem = re.sub(r"[^ -~]", "_", stem)
        names = (f"{stem}.{count}.data" if count else f"{stem}.data" for count in itertools.count())
        # The old model must not come upon new bytes under the name of a file that it has lost.
        named = {path.name for path in self._old_files}
        return (name for name in itertools.chain(self._first_names, names) if name not in named)

    def _temporary_names(self) -> Iterator[str]:
        while True:
            yield f".{self._out.name[:40]}.{secrets.token_hex(6)}.tmp"

    def _claim(self, names: Iterator[str]) -> FileIO:
        """Creates the first of the names that nobody has, with the permissions of the model that is replaced."""
        mode = 0o666 if self._mode is None else self._mode
        while True:
            path = self._folder / next(names)
            with suppress(FileExistsError), uninterrupted():
                file = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, mode))
                self._created.append(path)
                if self._mode is not None:
                    with suppress(OSError):  # Some file systems have no permissions.
                        path.chmod(mode)
                return file


def _check_target(model: Model, out: Path) -> int | None:
    """Refuses an output that must not be replaced, and gives the permissions of one that exists."""
    blocker = next((parent for parent in out.parents if parent.exists() and not parent.is_dir()), None)
    if blocker:
        raise InputError(f"cannot write '{out}': '{blocker}' is not a folder")
    if not out.exists():
        return None
    status = out.stat()
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"cannot write '{out}': it is a directory; name the output file")
    if not stat.S_ISREG(status.st_mode) or out.absolute().parent == Path("/dev"):
        raise InputError(f"cannot write '{out}': it is not a regular file")
    if any(path.exists() and path.samefile(out) for path in model.weights.data_files):
        raise InputError(f"cannot write '{out}': it holds the model's external data; choose another name")
    return status.st_mode & 0o777


def _unneeded(old_files: list[Path], model: Model, target: Path) -> tuple[Path, ...]:
    """The old output's data files, but for those that the input, if it lives on, has too."""
    in_place = model.path is not None and without_folder_links(target) in link_chain(model.path)
    shared = () if in_place else model.weights.data_files
    return tuple(path for path in old_files if path.exists() and path not in shared)


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
