"""Names that only mean something on an NPU. They import, so that a file's prototypes and HOST kernels still load."""

from typing import Any, NoReturn


def _refuse(name: str, detail: str = "") -> NoReturn:
    raise RuntimeError(f"{name} {detail}needs an NPU and a CANN install; onnx-plugin runs only a kernel's execute")


class _NeedsNpu:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse(type(self).__name__)


class OpCompileContext(_NeedsNpu): ...


class CompilePlatformInfo(_NeedsNpu): ...


class AnnotatedArgsContext(_NeedsNpu): ...


class AnnotatedKernelArgs(_NeedsNpu): ...


class AnnotatedKernelLaunchInfo(_NeedsNpu): ...


class WorkspaceAddr(_NeedsNpu): ...


def get_compile_ctx() -> NoReturn:
    _refuse("get_compile_ctx()", "is only available inside compile, which ")


def get_compile_platform_info() -> NoReturn:
    _refuse("get_compile_platform_info()", "is only available inside compile, which ")


def get_declare_launch_args_ctx() -> NoReturn:
    _refuse("get_declare_launch_args_ctx()", "is only available inside declare_launch_args, which ")
