"""A temporary file for large tensors that would otherwise stay in memory."""

import hashlib
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from converters.model.source import Source
from converters.model.weights import Span
from custom_op.errors import OnnxPluginError
from onnx_plugin.semantics.facts import bits_of

_CHUNK = 1 << 22


class Spill(Source):
    """It has no name, so it goes with the process. Equal contents share one span."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            super().__init__(Path(tempfile.gettempdir()), file.fileno(), hold=True, mode="r+")
        self.identity = secrets.token_hex(16)
        self._spans: dict[bytes, tuple[int, int]] = {}

    def add(self, chunks: Iterable[bytes | memoryview]) -> Span:
        digest = hashlib.sha256()
        with self.opened() as file:
            start = file.seek(self.size)
            try:
                for chunk in chunks:
                    digest.update(view := memoryview(chunk))
                    while view:
                        view = view[file.write(view) :]
            except OSError as error:
                raise OnnxPluginError(f"cannot put weights in '{self.path}': {error.strerror}; set TMPDIR") from error
            offset, length = self._spans.setdefault(digest.digest(), (start, file.tell() - start))
            self.size = max(self.size, offset + length)
        return Span(self, offset, length)

    def _check(self, file: FileIO) -> None:
        """Nobody else can reach the file, and what has been added to it never changes."""


def raw_chunks(array: NDArray[Any]) -> Iterator[bytes]:
    """An array's raw data, without a second copy of all of it."""
    if bits_of(array.dtype) < 8:
        yield numpy_helper.from_array(array).raw_data
    elif array.nbytes <= _CHUNK:
        yield np.ascontiguousarray(array).tobytes()
    elif len(array) == 1:
        yield from raw_chunks(array[0])
    else:
        for half in np.array_split(array, 2):
            yield from raw_chunks(half)
