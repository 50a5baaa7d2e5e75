"""onnxruntime, in this process or in a child that may crash without taking us along."""

import itertools
import os
import re
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from onnx import IR_VERSION, ModelProto, TensorProto, TypeProto, helper

from converters.model import Weights, all_names, copy_of, walk_nodes
from converters.runtime.backend import ONNXRUNTIME, LoadError, Timeout
from converters.runtime.child import Child
from converters.runtime.escaping import escape_model, restore
from converters.runtime.loadable import Loadable
from converters.runtime.marshalling import incoming, is_packed, outgoing, parse_type, spell_type
from converters.runtime.saturation import may_saturate, unsign_weights
from custom_op.errors import InputError, RunError

if TYPE_CHECKING:
    from converters.runtime.worker import Host


class Runtime:
    """Opens models on onnxruntime's CPU provider, with graph optimizations off.

    In an isolated one, a run may take `timeout` seconds and return `most_bytes`, where these are set.
    With `is_exact`, products of bytes do not saturate on any CPU.
    """

    backend = ONNXRUNTIME

    def __init__(self, *, isolated: bool = False, libraries: Iterable[str | os.PathLike[str]] = ()) -> None:
        self.libraries = [str(Path(library).resolve()) for library in libraries]
        for library in self.libraries:
            if not Path(library).is_file():
                raise InputError(f"the custom op library {library} does not exist")
        self.timeout: float | None = None
        self.most_bytes: int | None = None
        self.is_exact = False
        self._deadline: float | None = None
        self._newest_ir: int = IR_VERSION
        self._isolated = isolated
        self._lock = threading.Lock()
        self._keys = itertools.count()
        self._dropped: list[int] = []
        self._host: Host | Child | None = Child(self.backend.name, self.backend.worker) if isolated else None

    def open(self, proto: ModelProto, weights: Weights) -> "Runnable":
        is_affected = self.is_exact and may_saturate(walk_nodes(proto.graph), self.backend)
        if is_affected and unsign_weights((exact := copy_of(proto)).graph, self.backend):
            with suppress(LoadError):  # an int8 activation needs its int8 weight
                return Runnable(self, exact, weights)
        return Runnable(self, proto, weights)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """One run of a model. The runs inside it, such as a loop's iterations, share its time."""
        outer = self._deadline
        if outer is None and self.timeout is not None:
            self._deadline = time.monotonic() + self.timeout
        try:
            yield
        finally:
            self._deadline = outer

    def seconds_left(self) -> float | None:
        if self._deadline is None:
            return None
        if (left := self._deadline - time.monotonic()) <= 0:
            raise Timeout
        return left

    def close(self) -> None:
        """Free every session. A later call starts afresh."""
        host, self._host = self._host, None
        if isinstance(host, Child):
            host.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _current_host(self) -> "Host | Child":
        with self._lock:
            if self._isolated and not (isinstance(self._host, Child) and self._host.alive):
                self._host = Child(self.backend.name, self.backend.worker)
            if self._host is None:
                from converters.runtime.worker import Host

                self._host = Host(spin=True)
            # Not at once: the garbage collector may drop a session in the middle of another call.
            if dropped := [self._dropped.pop() for _ in range(len(self._dropped))]:
                self._host.serve("close", dropped)
            return self._host


class Runnable:
    """One loaded model. It loads again by itself after a crash."""

    def __init__(self, runtime: Runtime, proto: ModelProto, weights: Weights) -> None:
        self._runtime = runtime
        self._key = next(runtime._keys)
        self._loadable = Loadable(proto, weights, runtime.backend, runtime._newest_ir)
        self._escaped = False
        self._drop = weakref.finalize(self, runtime._dropped.append, self._key)
        self.output_names = [output.name for output in proto.graph.output]
        spelled = self._load(runtime._current_host())
        self.output_types: dict[str, TypeProto] = {name: parse_type(text) for name, text in spelled.items()}
        self._packed = {name for name, kind in self.output_types.items() if is_packed(kind.tensor_type.elem_type)}
        self._widened: dict[str, str] = {}
        for name, text in spelled.items():
            if name not in self._packed and re.search(r"bfloat16|float[468]|int[24]\b", text):
                raise LoadError(f"onnxruntime cannot hand over {name!r}, a {text}")
        # The one call that returns packed tensors takes and returns nothing but numeric tensors.
        ports = [*spelled.values(), *(spell_type(value.type) for value in proto.graph.input)]
        if self._packed and any(not text.startswith("tensor(") or "string" in text for text in ports):
            self._loadable = Loadable(self._with_float_outputs(proto), weights, runtime.backend, runtime._newest_ir)
            self._packed.clear()
            self._load(runtime._current_host())

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        if not self._drop.alive:
            raise RunError("this model has been closed")
        host = self._runtime._current_host()
        if host is not self._host():
            self._load(host)
        names = list(output_names or self.output_names)
        fetched = [self._widened.get(name, name) for name in names]
        sent = {name: outgoing(value) for name, value in feeds.items()}
        runtime, packed = self._runtime, not self._packed.isdisjoint(names)
        with runtime.timed():
            request = "run", self._key, fetched, sent, packed, runtime.most_bytes
            succeeded, result = host.serve(*request, seconds=runtime.seconds_left())
        if not succeeded and not self._escaped and result.startswith("'utf-8' codec can't decode"):
            # Only now: few models need it, and finding out beforehand would cost every model a pass over its nodes.
            self._loadable.data, self._escaped = escape_model(self._loadable.data), True
            self._load(host)
            return self.run(names, feeds)
        if not succeeded:
            raise runtime.backend.error(result, RunError)
        result = restore(result) if self._escaped else result
        return [
            value.astype(helper.tensor_dtype_to_np_dtype(self.output_types[name].tensor_type.elem_type))
            if name in self._widened
            else incoming(value)
            for name, value in zip(names, result, strict=True)
        ]

    def close(self) -> None:
        host = self._host()
        if self._drop.detach() and host is not None and getattr(host, "alive", True):
            host.serve("close", [self._key])
        self._loadable.discard()

    def _load(self, host: "Host | Child") -> dict[str, str]:
        loadable = self._loadable
        succeeded, result = host.serve("open", self._key, loadable.data, loadable.folder, self._runtime.libraries)
        if not succeeded and (newest := re.search(self._runtime.backend.newest_ir, result)):
            # A newer IR version mostly adds dtypes, and a model that uses one is refused for that.
            model = ModelProto.FromString(loadable.data)
            model.ir_version = self._runtime._newest_ir = int(newest[1])
            loadable.data = model.SerializeToString()
            return self._load(host)
        if not succeeded:
            raise self._runtime.backend.error(result, LoadError)
        self._host = weakref.ref(host)
        return dict(result)

    def _with_float_outputs(self, proto: ModelProto) -> ModelProto:
        """float32 holds every value of every packed dtype."""
        model = copy_of(proto)
        taken = all_names(model.graph)
        for name in sorted(self._packed):
            wide = next(wide for index in itertools.count() if (wide := f"{name}_float{index}") not in taken)
            self._widened[name] = wide
            model.graph.node.append(helper.make_node("Cast", [name], [wide], to=TensorProto.FLOAT))
            model.graph.output.add(name=wide)
        return model
