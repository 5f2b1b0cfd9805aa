"""The `tvm-ext` command."""

import importlib
import pkgutil
import sys
import warnings
from importlib import metadata
from typing import Annotated, Any

import typer

from tvm_ext.cli import commands
from tvm_ext.errors import Error

EXIT_FINDING = 1
EXIT_UNUSABLE = 2


def create_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 if all is well, 1 on a mismatch or finding, 2 on unusable input."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            create_app()(arguments, prog_name="tvm-ext")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_UNUSABLE)
    except MemoryError:
        print("error: this computer ran out of memory. Use smaller inputs, or free some.", file=sys.stderr)
        sys.exit(EXIT_UNUSABLE)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tvm-ext {metadata.version('tvm-ext')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Compile, run, check, profile and tune for the VTA accelerator."""
