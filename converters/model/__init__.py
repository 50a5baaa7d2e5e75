"""Whole models as files and graphs: reading, weights on disk, scopes, order, opsets, functions and writing."""

from converters.model.calls import drop_uncalled, function_key, local_functions
from converters.model.copying import Progress
from converters.model.functions import inline_functions
from converters.model.names import node_label
from converters.model.opsets import NEWEST_RUNNABLE, is_standard, opset_versions, origin_type, plain_domain
from converters.model.order import sort_nodes
from converters.model.reading import read_model
from converters.model.scopes import (
    all_names,
    free_names,
    initializer_names,
    node_reads,
    subgraphs,
    walk_nodes,
)
from converters.model.tensors import byte_size, walk_tensors
from converters.model.views import NodeView, OpKey, views_of
from converters.model.weights import Model, Weights, copy_of, is_reference, load_tensor, materialize, point_at
from converters.model.writing import Staged, Written, stage
from onnx_plugin.builder.schemas import find_schema

__all__ = [
    "NEWEST_RUNNABLE",
    "Model",
    "NodeView",
    "OpKey",
    "Progress",
    "Staged",
    "Weights",
    "Written",
    "all_names",
    "byte_size",
    "copy_of",
    "drop_uncalled",
    "find_schema",
    "free_names",
    "function_key",
    "initializer_names",
    "inline_functions",
    "is_reference",
    "is_standard",
    "load_tensor",
    "local_functions",
    "materialize",
    "node_label",
    "node_reads",
    "opset_versions",
    "origin_type",
    "plain_domain",
    "point_at",
    "read_model",
    "sort_nodes",
    "stage",
    "subgraphs",
    "views_of",
    "walk_nodes",
    "walk_tensors",
]
