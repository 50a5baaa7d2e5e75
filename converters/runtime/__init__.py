"""Runs models: onnxruntime for the standard stretches, Python kernels between them."""

from converters.runtime.backend import LoadError, Runnable, Runtime
from converters.runtime.child import RuntimeCrash
from converters.runtime.executor import Executor
from converters.runtime.plan import Kernel, KernelFor
from converters.runtime.session import Session

__all__ = ["Executor", "Kernel", "KernelFor", "LoadError", "Runnable", "Runtime", "RuntimeCrash", "Session"]
