"""The readers and writers of TVM's nodes, which change with every release of TVM."""

import tvm_ext.bridge.versions  # noqa: F401  # Checks TVM's version before anything imports it.
from tvm_ext.bridge.llvm import build_host, build_primitive, build_relax
from tvm_ext.bridge.relax import indices, nodes
from tvm_ext.bridge.relax.calls import call_primitive
from tvm_ext.bridge.relax.indices import Lookup
from tvm_ext.bridge.relax.nodes import Expr, constant, dtype_of, ints, is_constant, shape_of, taken, value_of
from tvm_ext.bridge.relax.pieces import piece_call
from tvm_ext.bridge.relax.reader import called_function, called_name, read_network
from tvm_ext.bridge.relax.writer import LABEL_ATTRIBUTE, write_json, write_network
from tvm_ext.bridge.tir import queries, writer
from tvm_ext.bridge.tir.pieces import FunctionPiece, cut_function
from tvm_ext.bridge.tir.queries import (
    PrimFunc,
    buffer_parameters,
    find,
    function_name,
    is_call,
    prim_func_of,
    static_shape,
    structural_hash,
    uses_sram,
)
from tvm_ext.bridge.tir.reader import BOUNDS_ATTRIBUTE, StatementReader, read_function
from tvm_ext.bridge.tir.stages import HostStage, split_stages
from tvm_ext.bridge.tir.writer import write_function

__all__ = [
    "BOUNDS_ATTRIBUTE",
    "LABEL_ATTRIBUTE",
    "Expr",
    "FunctionPiece",
    "HostStage",
    "Lookup",
    "PrimFunc",
    "StatementReader",
    "buffer_parameters",
    "build_host",
    "build_primitive",
    "build_relax",
    "call_primitive",
    "called_function",
    "called_name",
    "constant",
    "cut_function",
    "dtype_of",
    "find",
    "function_name",
    "indices",
    "ints",
    "is_call",
    "is_constant",
    "nodes",
    "piece_call",
    "prim_func_of",
    "queries",
    "read_function",
    "read_network",
    "shape_of",
    "split_stages",
    "static_shape",
    "structural_hash",
    "taken",
    "uses_sram",
    "value_of",
    "write_function",
    "write_json",
    "write_network",
    "writer",
]
