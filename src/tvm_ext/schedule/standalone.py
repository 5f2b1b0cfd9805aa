"""The program of one function outside a model: as it is written, by a rule, or as tuning found best."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tvm_ext import debug
from tvm_ext.bridge import PrimFunc, function_name, prim_func_of, read_function, uses_sram, write_function
from tvm_ext.codegen import Lowered, link_alone, lower, show_streams, showing_source
from tvm_ext.errors import CompileError, Error, InputError
from tvm_ext.hw import Hardware, HardwareLike
from tvm_ext.runtime import Program, Workload
from tvm_ext.schedule.automatic import Scheduled, Scheduler
from tvm_ext.schedule.conversions import with_conversions
from tvm_ext.schedule.database import Database
from tvm_ext.schedule.fingerprint import fingerprint
from tvm_ext.schedule.primitives.replaying import replay
from tvm_ext.schedule.primitives.schedule import Schedule
from tvm_ext.schedule.recognise import recognise
from tvm_ext.schedule.records import MODELLED, Record, UnusableRecordError


@dataclass(frozen=True)
class AsWritten:
    """A function that has its own SRAM scopes, lowered."""

    lowered: Lowered
    program: Program

    @staticmethod
    def of(func: PrimFunc, hw: Hardware) -> "AsWritten":
        lowered = lower(func, hw)
        return AsWritten(lowered, link_alone(lowered, hw))

    def show(self, name: str) -> None:
        debug.show("ops", name, self.lowered)

    @cached_property
    def cycles(self) -> int:
        return Workload(self.program.streams, self.program.hw).cycles


def scheduler_of(func: PrimFunc, hw: Hardware) -> Scheduler:
    """The scheduler of an ordinary integer PrimFunc, or an error that says why each rule declines it."""
    with showing_source(func):
        return Scheduler(recognise(read_function(func)), hw)


def auto_schedule(func: object, hw: HardwareLike = "pynq") -> Schedule:
    """The schedule that `build` would give a PrimFunc, to print, change and build.

    It has the function's own signature, and computes the same on LLVM.
    """
    source = prim_func_of(func)
    if uses_sram(source):
        raise InputError(
            f"{function_name(source)} has SRAM scopes, so it is scheduled already. Pass the unscheduled "
            "function, or go on with tvm_ext.Schedule."
        )
    best = scheduler_of(source, Hardware.resolve(hw)).untuned()
    return Schedule(write_function(with_conversions(best.loops, best.operation.parameters, best.layouts)))


def build_alone(func: PrimFunc, hw: Hardware, database: Database | None = None) -> Scheduled | AsWritten:
    built = (database and _tuned(func, hw, database)) or _untuned(func, hw)
    built.show(built.program.name)
    show_streams(built.program)
    return built


def _untuned(func: PrimFunc, hw: Hardware) -> Scheduled | AsWritten:
    return AsWritten.of(func, hw) if uses_sram(func) else scheduler_of(func, hw).untuned()


def _tuned(func: PrimFunc, hw: Hardware, database: Database) -> Scheduled | AsWritten | None:
    """By the first winner that still applies, unless the function is now as fast without it."""

    def apply(record: Record) -> Scheduled | AsWritten:
        if "tiling" in record.choices:
            return scheduler_of(func, hw).tuned(record)
        return AsWritten.of(replayed(func, record.trace), hw)

    if (found := database.first_usable(database.winners(fingerprint(func), hw), apply)) is None:
        return None
    record, tuned = found
    if record.key.measured == MODELLED:  # The timing model cannot overrule a measurement.
        with suppress(CompileError):
            return min(_untuned(func, hw), tuned, key=lambda built: built.cycles)
    return tuned


def replayed(func: PrimFunc, trace: str | None) -> PrimFunc:
    """The function that a stored trace makes of `func`."""
    sch = Schedule(func)
    try:
        replay(trace, sch)
    except (Error, RuntimeError, ValueError, TypeError, LookupError) as error:
        raise UnusableRecordError(f"its trace cannot be replayed: {str(error).strip()}") from None
    if not uses_sram(scheduled := prim_func_of(sch)):
        raise UnusableRecordError("its trace puts nothing in SRAM")
    return scheduled
