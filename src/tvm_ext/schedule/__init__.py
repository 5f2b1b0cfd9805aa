"""Schedule primitives for VTA, and the rules that schedule operators automatically."""

import tvm_ext.bridge  # noqa: F401  # Checks TVM's version before anything imports it.
from tvm_ext.schedule.automatic import Scheduled, Scheduler, estimate_cycles, schedule_operation
from tvm_ext.schedule.budget import Search, improve
from tvm_ext.schedule.conversions import plain_element
from tvm_ext.schedule.cost.estimate import Estimate
from tvm_ext.schedule.database import (
    LIMIT_BYTES,
    Database,
    TuningWarning,
    check_path,
    for_device,
    ranked,
    stale,
)
from tvm_ext.schedule.fingerprint import digest, fingerprint, layer_key
from tvm_ext.schedule.primitives.caching import cache_buffer
from tvm_ext.schedule.primitives.diagonals import diagonalize
from tvm_ext.schedule.primitives.loading import load_tile
from tvm_ext.schedule.primitives.packing import pack
from tvm_ext.schedule.primitives.replaying import replay
from tvm_ext.schedule.primitives.schedule import Schedule
from tvm_ext.schedule.primitives.tir.editing import ScheduleError
from tvm_ext.schedule.records import (
    MODELLED,
    Choices,
    Key,
    Record,
    UnusableRecordError,
    choices_of,
    identity,
    measured_on,
    tiling_of,
)
from tvm_ext.schedule.standalone import AsWritten, auto_schedule, build_alone, replayed, scheduler_of
from tvm_ext.schedule.tiling.biases import gemm_bias_pays
from tvm_ext.schedule.tiling.choices import OUTPUT_DIMENSIONS, REDUCED_DIMENSIONS, Tiling
from tvm_ext.schedule.tiling.packing import resident_layout

__all__ = [
    "LIMIT_BYTES",
    "MODELLED",
    "OUTPUT_DIMENSIONS",
    "REDUCED_DIMENSIONS",
    "AsWritten",
    "Choices",
    "Database",
    "Estimate",
    "Key",
    "Record",
    "Schedule",
    "ScheduleError",
    "Scheduled",
    "Scheduler",
    "Search",
    "Tiling",
    "TuningWarning",
    "UnusableRecordError",
    "auto_schedule",
    "build_alone",
    "cache_buffer",
    "check_path",
    "choices_of",
    "diagonalize",
    "digest",
    "estimate_cycles",
    "fingerprint",
    "for_device",
    "gemm_bias_pays",
    "identity",
    "improve",
    "layer_key",
    "load_tile",
    "measured_on",
    "pack",
    "plain_element",
    "ranked",
    "replay",
    "replayed",
    "resident_layout",
    "schedule_operation",
    "scheduler_of",
    "stale",
    "tiling_of",
]
