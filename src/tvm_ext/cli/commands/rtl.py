"""`tvm-ext rtl`."""

from pathlib import Path
from typing import Annotated

import typer

from tvm_ext.errors import InputError
from tvm_ext.files import write_atomically
from tvm_ext.hw import Hardware
from tvm_ext.hw.rtl import generate_verilog


def command(
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write the files.")],
    hw: Annotated[
        str, typer.Option(metavar="NAME", help='amaranth, or a vta_config.json whose TARGET is "amaranth".')
    ] = "amaranth",
) -> None:
    """Write the open VTA core as Verilog, with the configuration that compiles for it."""
    hardware = Hardware.resolve(hw)
    files = {"vta.v": generate_verilog(hardware), "vta_config.json": hardware.to_config()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}. Choose another.") from None
    for name, text in files.items():
        path = folder / name
        if path.is_file() and Path(hw).is_file() and path.samefile(hw):
            continue  # The user's own configuration, perhaps with comments.
        with write_atomically(path) as file:
            file.write(text.encode())
        print(f"wrote {path}")
