"""The `tvm-ext` command."""

import importlib
import pkgutil
import sys

import typer

from tvm_ext.cli import commands
from tvm_ext.errors import Error

EXIT_FINDING = 1
EXIT_UNUSABLE = 2


def create_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(help="Compile, run, check, profile and tune for the VTA accelerator.")(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit: 0 if all is well, 1 on a mismatch or finding, 2 on unusable input."""
    try:
        create_app()(arguments, prog_name="tvm-ext")
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_UNUSABLE)
