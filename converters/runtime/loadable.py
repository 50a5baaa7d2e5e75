"""A model in the form that onnxruntime loads from bytes, with its weights left where they lie."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from onnx import IR_VERSION, FunctionProto, GraphProto, ModelProto, TensorProto, helper

from converters.model import (
    Weights,
    byte_size,
    copy_of,
    is_reference,
    load_tensor,
    opset_versions,
    plain_domain,
    point_at,
    walk_nodes,
    walk_tensors,
)
from converters.model.names import is_utf8_on_disk
from converters.runtime.backend import ONNXRUNTIME, Backend

# Weights that no path leads to (they are in memory, or their file has been replaced) go through a temporary file
# past this, since a message is copied several times on its way.
_INLINE_BUDGET = 1 << 24


class Loadable:
    """`data` is the serialized model, and `folder` is what its weights' locations are relative to."""

    def __init__(
        self, proto: ModelProto, weights: Weights, backend: Backend = ONNXRUNTIME, newest_ir: int = IR_VERSION
    ) -> None:
        self._always_inline = backend.always_inline
        model = copy_of(proto)
        model.ir_version = min(max(model.ir_version, backend.oldest_ir), newest_ir)
        _repair_nodes(model)
        self._spill: tempfile.TemporaryDirectory[str] | None = None
        self.folder = self._place(walk_tensors(model), weights)
        self.data: bytes = model.SerializeToString()

    def _place(self, tensors: Iterable[TensorProto], weights: Weights) -> str | None:
        on_disk: list[tuple[TensorProto, Path, int, int]] = []
        inlined = 0
        for tensor in tensors:
            if not is_reference(tensor):
                length = (byte_size(tensor) or 0) if tensor.HasField("raw_data") else 0
                if length <= self._always_inline or inlined + length <= _INLINE_BUDGET:
                    inlined += length
                else:
                    on_disk.append((tensor, *self._write([memoryview(tensor.raw_data)])))
                    tensor.ClearField("raw_data")
                continue
            place = weights.locate(tensor)
            place = place if place and is_utf8_on_disk(place[0]) else None
            length = (span := weights.span(tensor)).length
            if length <= self._always_inline or (place is None and inlined + length <= _INLINE_BUDGET):
                inlined += length
                load_tensor(tensor, weights)
                continue
            place = place or self._write(chunk.data for chunk in span.chunks())
            on_disk.append((tensor, *place))
        if not on_disk:
            return None
        # onnxruntime refuses a link that leaves the folder, as each one in a Hugging Face cache does.
        real = {path: path.resolve() for path in {place[1] for place in on_disk}}
        folder = os.path.commonpath([path.parent for path in real.values()])
        for tensor, path, offset, length in on_disk:
            point_at(tensor, real[path].relative_to(folder).as_posix(), offset, length)
        return folder

    def _write(self, chunks: Iterable[memoryview]) -> tuple[Path, int, int]:
        self._spill = self._spill or tempfile.TemporaryDirectory(prefix="onnx-plugin-", ignore_cleanup_errors=True)
        path = Path(self._spill.name, "weights")
        with path.open("ab") as file:
            file.write(bytes(-file.tell() % 64))
            offset = file.tell()
            length = sum(map(file.write, chunks))
        return path, offset, length

    def discard(self) -> None:
        if self._spill is not None:
            self._spill.cleanup()


def _repair_nodes(model: ModelProto) -> None:
    """Unique names, and one import for each domain in use."""
    versions = opset_versions(model)
    imports = {"": versions[""]}
    names: set[str] = set()
    scopes: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for scope in scopes:
        own = opset_versions(scope) if isinstance(scope, FunctionProto) else versions
        for index, node in enumerate(walk_nodes(scope)):
            while node.name and node.name in names:
                node.name += f"#{index}"
            names.add(node.name)
            node.domain = plain_domain(node.domain)
            imports.setdefault(node.domain, versions.get(node.domain) or own[node.domain])
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in imports.items())
