"""Runs models: onnxruntime for the standard stretches, Python kernels between them."""

from converters.runtime.backend import LoadError, Runnable, Runtime
from converters.runtime.child import RuntimeCrash
from converters.runtime.executor import Executor, Kernel

__all__ = ["Executor", "Kernel", "LoadError", "Runnable", "Runtime", "RuntimeCrash"]
