"""What a node of the original computes, according to the best authority that will run it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto

from converters.catalog import Catalog
from converters.model import Model, plain_domain
from converters.runtime import Executor, Kernel, KernelFor, LoadError, Runtime, RuntimeCrash
from converters.runtime.fitting import declared_dtype
from converters.runtime.kernels import MissingKernel
from converters.verification.changes import Change
from custom_op.errors import InputError, OnnxPluginError, RunError, describe, failure_site, short_site
from onnx_plugin.builder.facts import is_float
from onnx_plugin.declining import Decline
from onnx_plugin.node import read_attributes
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin

ONNXRUNTIME, RECORDED, REFERENCE, KERNEL = STRONGEST_FIRST = ("onnxruntime", "recorded", "reference", "kernel")

_UNKNOWN_OP = ("No Op registered for", "is not a registered function/op")

Values = dict[str, Any]


class NoOracle(RunError):
    """Nothing ran the node. With `refused`, other inputs might have fared better."""

    def __init__(self, why: str, refused: bool) -> None:
        super().__init__(why)
        self.refused = refused


@dataclass
class Bench:
    """What all the checks of one verification share."""

    runtime: Runtime
    catalog: Catalog
    old_kernels: KernelFor
    new_kernels: KernelFor
    rtol: float | None
    atol: float | None
    keep_sessions: bool
    recorded: Mapping[str, Any] = field(default_factory=dict)


class Part:
    """A few nodes as a model of their own, built when first run."""

    def __init__(self, bench: Bench, extract: Callable[[], Model], kernel_for: KernelFor) -> None:
        self._bench = bench
        self._extract = extract
        self._kernel_for = kernel_for
        self._loaded: tuple[Executor, list[str], list[str]] | None = None

    def run(self, values: Mapping[str, Any]) -> Values:
        if self._loaded is None:
            model = self._extract()
            inputs, outputs = ([v.name for v in ports] for ports in (model.proto.graph.input, model.proto.graph.output))
            self._loaded = Executor(model, self._kernel_for, self._bench.runtime), inputs, outputs
        executor, inputs, outputs = self._loaded
        feeds = {name: values[name] for name in inputs if name in values}
        return dict(zip(outputs, executor.run(None, feeds), strict=True))

    def close(self) -> None:
        if self._loaded is not None:
            self._loaded[0].close()
            self._loaded = None


class Oracle:
    """onnxruntime, else the node's recorded outputs, else its reference, else its kernel."""

    def __init__(self, change: Change, bench: Bench) -> None:
        self._change = change
        self._bench = bench
        self._reference = bench.catalog.reference(change.origin_type)
        self._node = change.node
        self._part = Part(bench, lambda: change.before.extract([self._node], change.outputs), lambda node: None)
        self._unloadable: str | None = None
        self._other_domains: list[str] | None = None

    @cached_property
    def attrs(self) -> dict[str, Any]:
        return read_attributes(self._change.node, self._change.before.model.weights.array)

    @property
    def respelt(self) -> str | None:
        """The name under which onnxruntime knows the op, if that is not the node's own."""
        return None if self._node is self._change.node else f"{self._node.domain}::{self._node.op_type}"

    @property
    def python_kernel(self) -> Kernel | None:
        """The reference in the form that `Executor` takes."""
        return None if self._reference is None else self._run_reference

    def run(self, values: Values, only: str | None = None) -> tuple[str, Values]:
        """The oracle's name and the node's outputs. `only` insists on one oracle."""
        ways = (self._onnxruntime, self._recorded, self._by_reference, self._by_kernel)
        failures = []
        for name, way in zip(STRONGEST_FIRST, ways, strict=True):
            try:
                if only in (None, name) and (outputs := way(values)) is not None:
                    return name, outputs
            except NoOracle as failure:
                failures.append(failure)
        raise NoOracle("; ".join(map(str, failures)), any(failure.refused for failure in failures))

    def close(self) -> None:
        self._part.close()

    def _onnxruntime(self, values: Values) -> Values:
        while self._unloadable is None:
            try:
                return self._part.run(values)
            except (LoadError, RuntimeCrash) as error:
                unknown = any(words in str(error) for words in _UNKNOWN_OP)
                if not (unknown and self._respell()):
                    self._unloadable = "onnxruntime does not know the op" if unknown else str(error)
            except RunError as error:
                raise NoOracle(str(error), refused=True) from error
        raise NoOracle(self._unloadable, refused=False)

    def _respell(self) -> bool:
        """Some exporters leave out a vendor op's domain. Its plugin says which one is meant, by claiming both."""
        change = self._change
        if self._other_domains is None:
            homeless = self._reference is None and not plain_domain(change.node.domain)
            self._other_domains = _sibling_domains(self._bench.catalog, change.origin_type) if homeless else []
        if not self._other_domains:
            return False
        self._part.close()
        self._node = NodeProto()
        self._node.CopyFrom(change.node)
        self._node.domain = self._other_domains.pop(0)
        return True

    def _recorded(self, values: Values) -> Values | None:
        """Recorded outputs speak for one node alone only if no other node comes before or after it."""
        change, recorded = self._change, self._bench.recorded
        alone = change.root is change.node and all(change.before.producer(name) is None for name in change.reads)
        if alone and all(name in recorded for name in change.outputs):
            return {name: recorded[name] for name in change.outputs}
        return None

    def _by_reference(self, values: Values) -> Values | None:
        if self._reference is None:
            return None
        site = self._reference.site
        try:
            return self._named(self._run_reference(self._change.before.arguments(self._change.node, values)))
        except Decline as error:
            raise NoOracle(f"the reference at {short_site(site)} declines: {error}", refused=False) from error
        except InputError:
            raise
        except Exception as error:
            where = short_site(failure_site(error, site))
            raise NoOracle(f"the reference at {where} raised {describe(error)}", refused=True) from error

    def _run_reference(self, inputs: list[Any]) -> list[Any]:
        assert self._reference is not None
        with np.errstate(all="ignore"):
            outputs = self._reference.run(inputs, self.attrs)
        return [self._narrowed(*pair, inputs) for pair in zip(outputs, self._change.node.output, strict=False)]

    def _narrowed(self, value: Any, name: str, inputs: list[Any]) -> Any:
        """A reference cannot see the declared dtype, numpy promotes on its own, and float64 may be on purpose."""
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
            return value
        kind = self._change.before.declared(name)
        wanted = None if kind is None else declared_dtype(kind)
        if wanted is None:
            given = [each.dtype for each in inputs if isinstance(each, np.ndarray) and is_float(each.dtype)]
            kind = self._change.after.declared(name)
            claimed = None if kind is None else declared_dtype(kind)
            # With nothing declared, only what numpy's promotion explains is undone.
            if value.dtype.name not in ("float32", "float64", "int64") or value.dtype in given:
                return value
            if claimed is not None and is_float(claimed) == is_float(value.dtype):
                wanted = claimed
            elif given and value.dtype == np.float64:
                wanted = given[0]
        if wanted is None or wanted.kind == "O":
            return value
        with np.errstate(all="ignore"):
            cast = value.astype(wanted)
            return cast if (is_float(wanted) and is_float(value.dtype)) or np.array_equal(cast, value) else value

    def _by_kernel(self, values: Values) -> Values | None:
        try:
            kernel = self._bench.old_kernels(self._change.node)
            return kernel and self._named(kernel(self._change.before.arguments(self._change.node, values)))
        except OnnxPluginError as error:
            raise NoOracle(str(error), refused=not isinstance(error, MissingKernel)) from error

    def _named(self, outputs: Any) -> Values:
        named = dict(zip(self._change.node.output, outputs, strict=False))
        if missing := [name for name in self._change.outputs if named.get(name) is None]:
            raise Decline(f"it gives no value for the output {missing[0]!r}")
        return {name: named[name] for name in self._change.outputs}


def _sibling_domains(catalog: Catalog, origin_type: str) -> list[str]:
    sites, op_type = {claim.site for claim in catalog.claims(origin_type)}, split_origin(origin_type)[2]
    siblings = (claim for claim in catalog.all_claims() if claim.descriptor.source == op_type and claim.site in sites)
    return sorted({claim.descriptor.domain for claim in siblings} - {STANDARD_DOMAIN})
