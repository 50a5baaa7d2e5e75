"""One operator, no graph: its prototype, inference and kernel."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from custom_op._npu import (
        AnnotatedArgsContext,
        AnnotatedKernelArgs,
        AnnotatedKernelLaunchInfo,
        CompilePlatformInfo,
        OpCompileContext,
        WorkspaceAddr,
        get_compile_ctx,
        get_compile_platform_info,
        get_declare_launch_args_ctx,
    )
    from custom_op._numpy_kernel import numpy_kernel
    from custom_op.backends import OpBackend, register_kernel
    from custom_op.context import EagerOpExecutionContext, HostCpuOpExecutionContext, RuntimeAttrs, get_execute_ctx
    from custom_op.dtypes import DataType, Format, Placement
    from custom_op.headers import read_op_header
    from custom_op.inference import InferMetaContext, get_infer_ctx
    from custom_op.proto import register_op
    from custom_op.registry import (
        BaseCustomOp,
        EagerExecuteOp,
        clear_registered_op_impls,
        get_registered_op_impl_by_descriptor_key,
        get_registered_op_impl_dicts,
        get_registered_op_impls,
        register_op_impl,
    )
    from custom_op.shapes import ExpandDimsType, Shape, StorageFormat, StorageShape, TensorPlacement
    from custom_op.tensors import Tensor, TensorDesc

__all__ = [
    "AnnotatedArgsContext",
    "AnnotatedKernelArgs",
    "AnnotatedKernelLaunchInfo",
    "BaseCustomOp",
    "CompilePlatformInfo",
    "DataType",
    "EagerExecuteOp",
    "EagerOpExecutionContext",
    "ExpandDimsType",
    "Format",
    "HostCpuOpExecutionContext",
    "InferMetaContext",
    "OpBackend",
    "OpCompileContext",
    "Placement",
    "RuntimeAttrs",
    "Shape",
    "StorageFormat",
    "StorageShape",
    "Tensor",
    "TensorDesc",
    "TensorPlacement",
    "WorkspaceAddr",
    "clear_registered_op_impls",
    "get_compile_ctx",
    "get_compile_platform_info",
    "get_declare_launch_args_ctx",
    "get_execute_ctx",
    "get_infer_ctx",
    "get_registered_op_impl_by_descriptor_key",
    "get_registered_op_impl_dicts",
    "get_registered_op_impls",
    "numpy_kernel",
    "read_op_header",
    "register_kernel",
    "register_op",
    "register_op_impl",
]

_MODULES = (
    "_npu",
    "_numpy_kernel",
    "backends",
    "context",
    "dtypes",
    "headers",
    "inference",
    "proto",
    "registry",
    "shapes",
    "tensors",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Importing on first use lets the command line take `custom_op.errors` without waiting for numpy and onnx.
        if name in __all__:
            for module in _MODULES:
                names = vars(import_module(f"custom_op.{module}"))
                globals().update({public: names[public] for public in __all__ if public in names})
        elif name in ("_bridge", "bootstrap", "library", *_MODULES):
            import_module(f"custom_op.{name}")
        if name not in globals():
            raise AttributeError(f"module 'custom_op' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
