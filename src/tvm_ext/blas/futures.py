"""Asynchronous calls."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, ParamSpec

from tvm_ext.blas.operands import Operand
from tvm_ext.blas.placement import choose_devices
from tvm_ext.errors import Error, InputError

Parameters = ParamSpec("Parameters")


def submit(
    routine: Callable[Parameters, Operand], /, *arguments: Parameters.args, **keywords: Parameters.kwargs
) -> "Future[Operand]":
    """Queue `routine(*arguments, **keywords)` and return at once. The future carries its result or error.

    A device runs its calls in order. Leave a call's host arrays alone until its future is done.
    """
    if not callable(routine):
        raise InputError(
            f"cannot submit a {type(routine).__name__}. Pass a routine such as gemm, then its arguments."
        )
    call, named = partial(routine, *arguments, **keywords), dict[str, Any](keywords)
    try:
        devices = choose_devices(named.get("device"), named.get("hw"), (*arguments, *named.values()))
    except Error as error:
        failed: Future[Operand] = Future()
        failed.set_exception(error)
        return failed
    return devices[0].submit(call)  # The first is the home of any device arrays.
