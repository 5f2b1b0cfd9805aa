"""`tvm-ext profile`."""

import json
from typing import Annotated

import typer

from tvm_ext.cli import models
from tvm_ext.cli.outputs import check_destination
from tvm_ext.errors import InputError
from tvm_ext.runtime.profiler import profile


def command(
    path: Annotated[str, typer.Argument(metavar="MODEL|NET.vta|FILE", help="A model, or a recorded launch.")],
    hw: Annotated[
        str | None, typer.Option(help="A preset or a vta_config.json. By default the file's own, or pynq.")
    ] = None,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Save a page with a timeline.")] = None,
    trace: Annotated[str | None, typer.Option(metavar="FILE", help="Save a trace for Perfetto.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    requantize: models.RequantizeOption = None,
    calibration: models.CalibrationOption = None,
    size: models.SizeOption = None,
    database: models.DatabaseOption = None,
) -> None:
    """Show where the cycles go, by the timing model. Nothing is run."""
    sources = [path, database, *(calibration or ())]
    check_destination(html, sources)
    check_destination(trace, [*sources, html])
    options = {"requantize": requantize, "calibration": calibration, "size": size, "database": database}
    if path.lower().endswith(".npz"):
        if given := [name for name, value in options.items() if value]:
            raise InputError(f"{path} is a recorded launch, and --{given[0]} is for compiling. Leave it out.")
        result = profile(path, hw)
    elif compiled := models.load_compiled(path, hw, None, to_run=False, **options):
        result = profile(compiled)
    else:
        with models.showing_progress() as progress:
            compilation = models.start_compilation(
                path, hw, progress, requantize=requantize, calibration=calibration, size=size
            )
            result = profile(compilation.build(database=database))
    if html is not None:
        result.save_html(html)
    if trace is not None:
        result.save_trace(trace)
    print(json.dumps(result.to_dict()) if as_json else result)
