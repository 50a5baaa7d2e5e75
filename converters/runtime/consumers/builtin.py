"""One small class for each runtime, which runs a model as its users would. docs/targets.md says how to add one.

They live in a child process, and import their runtime only there.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

Feeds = Mapping[str, Any]


class OnnxRuntime:
    @staticmethod
    def version() -> str:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        return str(import_module("onnxruntime").__version__)

    def __init__(self, path: str) -> None:
        onnxruntime = import_module("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", "1")  # or products of bytes may saturate
        # Or a MatMul on dequantized weights rounds its other input to bytes, which would hide any smaller fault.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(self, feeds: Feeds, outputs: Sequence[str]) -> Any:
        return self._session.run(outputs, feeds)


class OpenVino:
    @staticmethod
    def version() -> str:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # its import would report usage
        return str(import_module("openvino").__version__).split("-")[0]

    def __init__(self, path: str) -> None:
        # By default it rounds to bfloat16 where the CPU has that, and quantizes activations on the fly.
        exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
        core = import_module("openvino").Core()
        self._model = core.compile_model(core.read_model(path), "CPU", exact)

    def run(self, feeds: Feeds, outputs: Sequence[str]) -> Any:
        # numpy has no bfloat16 of its own, so those go in as float32 and come out as the bits of a float16.
        arrays = {name: each.astype(np.float32) if each.dtype.kind == "V" else each for name, each in feeds.items()}
        ports = self._model.inputs  # it renames an input that it passes on, and may drop one that nothing reads
        by_name = {port: arrays[name] for port in ports for name in port.get_names() if name in feeds}
        results = self._model(list(arrays.values()) if len(ports) == len(feeds) else by_name)
        is_brain = [port.get_element_type().get_type_name() == "bf16" for port in self._model.outputs]
        return [results[at].view(ml_dtypes.bfloat16) if is_brain[at] else results[at] for at in range(len(outputs))]


class Tract:
    @staticmethod
    def version() -> str:
        os.environ["RUST_BACKTRACE"] = "0"
        return str(import_module("tract").version())

    def __init__(self, path: str) -> None:
        self._path = path

    def run(self, feeds: Feeds, outputs: Sequence[str]) -> Any:
        model = import_module("tract").onnx().load(self._path)
        arrays = [feeds[model.input_name(at)] for at in range(model.input_count())]
        for at, array in enumerate(arrays):
            kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
            model.set_input_fact(at, ",".join([*map(str, array.shape), kind]))
        for at in range(model.output_count()):
            model.set_output_fact(at, None)
        return [self._array(each) for each in model.into_model().into_runnable().run(arrays)]

    def _array(self, tensor: Any) -> Any:
        try:
            return tensor.to_numpy()
        except ValueError:  # it has a type of its own for sizes
            return tensor.convert_to(import_module("tract").DatumType.I64).to_numpy()


class Mnn:
    @staticmethod
    def version() -> str:
        return str(import_module("MNN").version())

    def __init__(self, path: str) -> None:
        self._path = f"{path}.mnn"
        # Not through its `mnnconvert` command, which reports usage.
        arguments = ["mnnconvert", "-f", "ONNX", "--modelFile", path, "--MNNModel", self._path, "--bizCode", "check"]
        import_module("_tools").mnnconvert(arguments)
        if not os.path.exists(self._path):
            raise RuntimeError("its converter wrote no model")

    def run(self, feeds: Feeds, outputs: Sequence[str]) -> Any:
        mnn = import_module("MNN")
        expr, manager = mnn.expr, mnn.nn.create_runtime_manager([{"precision": "high", "backend": "CPU"}])
        module = mnn.nn.load_module_from_file(self._path, list(feeds), list(outputs), runtime_manager=manager)
        # It does not copy these, so they have to outlive the run.
        arrays = [
            each.astype(np.int32 if each.dtype.kind in "biu" else np.float32, order="C") for each in feeds.values()
        ]
        kinds = {"f": expr.float, "i": expr.int}
        inputs = [expr.const(each.ravel(), list(each.shape), expr.NCHW, kinds[each.dtype.kind]) for each in arrays]
        results = [expr.convert(each, expr.NCHW) for each in module.forward(inputs)]
        return [np.array(each.read() if each.size else []).reshape(each.shape) for each in results]


class OpenCv:
    @staticmethod
    def version() -> str:
        return str(import_module("cv2").__version__)

    def __init__(self, path: str) -> None:
        self._net = import_module("cv2").dnn.readNetFromONNX(path)

    def run(self, feeds: Feeds, outputs: Sequence[str]) -> Any:
        for name, array in feeds.items():
            self._net.setInput(array, name)
        return self._net.forward(list(outputs))
