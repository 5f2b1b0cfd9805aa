"""The compiler's own forms of a program: networks, operations and loops. Nothing here knows TVM.

The loop language's common types are listed here. Its other nodes and its functions are reached through their
modules, which are imported as `ix` (indices) and `vx` (values).
"""

from tvm_ext.ir.loops import indices, values
from tvm_ext.ir.loops.indices import TRUE, Condition, Index, Var
from tvm_ext.ir.loops.selects import as_extreme
from tvm_ext.ir.loops.statements import (
    Assign,
    ForLoop,
    Function,
    Refusal,
    Statement,
    assignments,
    map_accesses,
    map_assignments,
    nest,
    with_loops,
)
from tvm_ext.ir.loops.values import INT8, INT32, SCOPES, UINT8, Buffer, IntType, Operator, Read, Value
from tvm_ext.ir.network import (
    GRID_OPERATORS,
    PRODUCT_OPERATORS,
    Call,
    HandLayer,
    Layer,
    Meaning,
    Network,
    Node,
    Recipe,
    SettingValue,
    Tensor,
)
from tvm_ext.ir.operations.operation import IMAGE_RANK, Operation, Roles, TailOperand, Term, reads_image
from tvm_ext.ir.operations.pooling import anchor_tap, fuse_pooling
from tvm_ext.ir.operations.tails import join_terms_and_tail
from tvm_ext.ir.operations.views import Declined, Source, free_dimension, view
from tvm_ext.ir.writers.builder import OperationBuilder
from tvm_ext.ir.writers.gating import Multiplying, ProductOutline, outline_product, write_diagonal
from tvm_ext.ir.writers.lookups import copying, with_table
from tvm_ext.ir.writers.pieces import PiecesOutline, outline_pieces
from tvm_ext.ir.writers.schemes import PRODUCT, SHIFT_ADD, Outline, outline, shift_bounds

__all__ = [
    "GRID_OPERATORS",
    "IMAGE_RANK",
    "INT8",
    "INT32",
    "PRODUCT",
    "PRODUCT_OPERATORS",
    "SCOPES",
    "SHIFT_ADD",
    "TRUE",
    "UINT8",
    "Assign",
    "Buffer",
    "Call",
    "Condition",
    "Declined",
    "ForLoop",
    "Function",
    "HandLayer",
    "Index",
    "IntType",
    "Layer",
    "Meaning",
    "Multiplying",
    "Network",
    "Node",
    "Operation",
    "OperationBuilder",
    "Operator",
    "Outline",
    "PiecesOutline",
    "ProductOutline",
    "Read",
    "Recipe",
    "Refusal",
    "Roles",
    "SettingValue",
    "Source",
    "Statement",
    "TailOperand",
    "Tensor",
    "Term",
    "Value",
    "Var",
    "anchor_tap",
    "as_extreme",
    "assignments",
    "copying",
    "free_dimension",
    "fuse_pooling",
    "indices",
    "join_terms_and_tail",
    "map_accesses",
    "map_assignments",
    "nest",
    "outline",
    "outline_pieces",
    "outline_product",
    "reads_image",
    "shift_bounds",
    "values",
    "view",
    "with_loops",
    "with_table",
    "write_diagonal",
]
