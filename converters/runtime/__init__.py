"""Runs models: onnxruntime for the standard stretches, Python kernels between them.

A `session` gives its `kernels` to an `executor`, whose `plan` is a row of `stretch`es and of kernel calls, with
`control_flow` around those in subgraphs. `backend` opens each stretch on a `worker`, here or in a `child` process;
`loadable`, `crossing` and `escaping` put models and values in the forms that it takes. `arrays` and `fitting` read and
check a user's inputs.
"""

from converters.runtime.backend import LoadError, Runnable, Runtime
from converters.runtime.child import RuntimeCrash
from converters.runtime.executor import Executor
from converters.runtime.plan import Kernel, KernelFor
from converters.runtime.session import Session

__all__ = ["Executor", "Kernel", "KernelFor", "LoadError", "Runnable", "Runtime", "RuntimeCrash", "Session"]
