"""A model's work on the host, as data: a closed list of operators that NumPy computes."""

from tvm_ext.runtime.models.host import elementwise
from tvm_ext.runtime.models.host.code import (
    DTYPES,
    HostCode,
    HostFunction,
    HostRun,
    ValueType,
    compute,
    is_exact,
    is_valid,
)
from tvm_ext.runtime.models.host.grids import TABLE_ENTRIES
from tvm_ext.runtime.models.host.movement import check_indices
from tvm_ext.runtime.models.host.operator import HostOperation
from tvm_ext.runtime.models.host.pieces import PIECE, open_piece, run_piece

__all__ = [
    "DTYPES",
    "PIECE",
    "TABLE_ENTRIES",
    "HostCode",
    "HostFunction",
    "HostOperation",
    "HostRun",
    "ValueType",
    "check_indices",
    "compute",
    "elementwise",
    "is_exact",
    "is_valid",
    "open_piece",
    "run_piece",
]
