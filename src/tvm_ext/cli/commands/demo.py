"""`tvm-ext demo`."""

from typing import Annotated

import typer


def command(
    layer: Annotated[bool, typer.Option("--layer", help="Run only the hand-scheduled convolution.")] = False,
) -> None:
    """Run a hand-scheduled ResNet-18 convolution on the simulator, and check it against LLVM."""
    from tvm_ext.cli import EXIT_FINDING
    from tvm_ext.codegen.versions import require_supported_tvm

    require_supported_tvm()
    from tvm_ext.cli.demo_layer import show_layer

    if not show_layer():
        raise typer.Exit(EXIT_FINDING)
