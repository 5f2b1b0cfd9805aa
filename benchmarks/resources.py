"""Fit the open core's resource model to Yosys, or check it on whole cores.

Run as `python -m benchmarks.resources [check|fit] [--family NAME]... [--keep FOLDER]`. Each takes minutes.
`fit` synthesises parts of the core alone, and writes the model's numbers into the package's source.
`check` synthesises whole cores, which the fit has never seen, and exits with 1 if the model is too far off.
"""

import argparse
import json
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from amaranth.back import verilog
from scipy.optimize import nnls

from benchmarks import synthesis
from tvm_ext.hw import PRESETS, Geometry
from tvm_ext.hw.resources import RESOURCE_NAMES, Fpga, estimate_resources, inventory
from tvm_ext.hw.resources.estimate import FIT_FILE
from tvm_ext.hw.rtl import generate_verilog
from tvm_ext.hw.rtl.common import sram
from tvm_ext.hw.rtl.compute.accumulators import Accumulators
from tvm_ext.hw.rtl.compute.gemm import Gemm
from tvm_ext.hw.rtl.extensions.narrow_gemm import NarrowGemm
from tvm_ext.hw.rtl.extensions.pipeline import StagePipeline

TOLERANCES = {"luts": 0.15, "flip_flops": 0.15, "dsps": 0.05, "block_rams": 0.05}
BANK_SOURCE = Path(sram.__file__).with_name("sram_bank.v").read_text()
BANK_WIDTHS, MOST_INDEX_BITS = (1, 8, 32, 64, 128), 14


def shaped(batch, block, uop_kib=8, inp_kib=8, wgt_kib=32, acc_kib=32):
    return Geometry(batch, block, *(kib << 10 for kib in (uop_kib, inp_kib, wgt_kib, acc_kib)))


# The (batch, block) in which each part is synthesised.
SAMPLES = {
    "gemm": [(1, 8), (2, 4), (2, 8), (1, 16)],
    "narrow_gemm": [(1, 8), (2, 4), (2, 8), (1, 16)],
    "accumulators": [(1, 8)],
    "shared_accumulators": [(1, 8)],
    "output_stage": [(1, 8), (2, 16)],
    "control": [(1, 8)],
    "extended_control": [(1, 8)],
}
CHECKED = {
    "xc7": [
        ("amaranth-plus", Geometry()),
        ("amaranth", Geometry()),
        ("amaranth", shaped(4, 4, 2, 4, 2, 16)),
        ("amaranth-plus", shaped(1, 8, 2, 4, 16, 16)),
    ],
    "xcup": [("amaranth-plus", shaped(2, 8, 32, 16, 64, 128))],
    "ecp5": [("amaranth-plus", synthesis.ECP5_GEOMETRY), ("amaranth", synthesis.ECP5_GEOMETRY)],
}


def part_verilog(part, geometry):
    """Its text, and the Yosys commands that take out its memories and what other parts count."""
    if part.endswith("control"):
        hw = replace(PRESETS["amaranth" if part == "control" else "amaranth-plus"], geometry=geometry)
        text = generate_verilog(hw)
    else:
        component = {
            "gemm": Gemm,
            "narrow_gemm": NarrowGemm,
            "accumulators": Accumulators,
            "shared_accumulators": lambda it: Accumulators(it, extended=True),
            "output_stage": StagePipeline,
        }[part](geometry)
        text = BANK_SOURCE + verilog.convert(
            component, name="vta", platform=sram.VerilogPlatform(), emit_src=False
        )
    others = re.findall(r"^module \\(\S+\.(?:gemm|accumulators|store\.stage|queue\.fifo)) ", text, re.M)
    banks = "blackbox *vta_sram_bank*; " * ("vta_sram_bank #" in text.removeprefix(BANK_SOURCE))
    return text, f"hierarchy -top vta; {banks}" + "".join(f"blackbox {name}; " for name in others)


def fit_part(part, family, root):
    """For each of the part's terms, the resources that one more of it takes."""
    terms, counts = [], []
    for batch, block in SAMPLES[part]:
        geometry, folder = shaped(batch, block), root / family / f"{part}_{batch}x{block}"
        text, preparation = part_verilog(part, geometry)
        synthesis.synthesise_verilog(text, family, folder, preparation)
        terms.append((inventory.logic(geometry, False) | inventory.logic(geometry, True))[part])
        counts.append(synthesis.counted(folder))
        if part == "shared_accumulators":
            counts[-1]["block_rams"] = 0  # The marks, which are counted among the banks.
        print(f"{family} {part} {batch}x{block}: {counts[-1]}", flush=True)
    matrix = np.array([list(it.values()) for it in terms], float)
    columns = []
    for resource in RESOURCE_NAMES:
        found = np.array([it[resource] for it in counts], float)
        weights = 1 / np.maximum(found, 1)  # Relative errors count.
        columns.append(nnls(matrix * weights[:, None], found * weights)[0].round(3))
    return dict(zip(terms[0], np.transpose(columns).tolist(), strict=True))


def measure_banks(family, root):
    """For each width, the resources of a bank with 1, 2, 3... bits of index."""
    sizes = [(width, bits) for width in BANK_WIDTHS for bits in range(1, MOST_INDEX_BITS + 1)]
    modules = [
        BANK_SOURCE.replace("module vta_sram_bank", f"(* keep_hierarchy *) module vta_{width}_{bits}")
        .replace("INDEX_BITS = 1", f"INDEX_BITS = {bits}")
        .replace("DATA_BITS = 1", f"DATA_BITS = {width}")
        for width, bits in sizes
    ]
    instances = [f"(* keep *) vta_{width}_{bits} bank_{width}_{bits} ();" for width, bits in sizes]
    folder = root / family / "banks"
    synthesis.synthesise_verilog(
        "\n".join([*modules, "module vta;", *instances, "endmodule"]), family, folder
    )
    found = json.loads((folder / "cells.json").read_text())["modules"]
    table = {width: [] for width in BANK_WIDTHS}
    for width, bits in sizes:
        table[width].append(
            list(synthesis.resources_of(found[f"\\vta_{width}_{bits}"]["num_cells_by_type"]).values())
        )
    return table


def fit(families, root):
    for family in families:
        numbers = {"banks": measure_banks(family, root)}
        numbers["logic"] = {part: fit_part(part, family, root) for part in SAMPLES}
        earlier = json.loads(FIT_FILE.read_text())["families"] if FIT_FILE.exists() else {}
        whole = {"made_with": synthesis.yosys_version(), "resources": list(RESOURCE_NAMES)}
        text = json.dumps(whole | {"families": earlier | {family: numbers}}, indent=1)
        # One line for each term, and for each width of bank.
        text = re.sub(r"\[[^{}:]*\]", lambda it: json.dumps(json.loads(it[0])), text)
        FIT_FILE.write_text(text + "\n")
    return True


def check(families, root):
    holds = True
    for family in families:
        for preset, geometry in CHECKED[family]:
            hw = replace(PRESETS[preset], geometry=geometry)
            found = synthesis.counted(synthesis.synthesise(hw, family, root))
            for resource, modelled in estimate_resources(hw, Fpga(family=family)).costs.items():
                error = modelled / found[resource] - 1
                verdict = "  MISSED" * (abs(error) > TOLERANCES[resource])
                print(
                    f"  {resource:12}{found[resource]:8,g}, model {modelled:7,g}{error:+8.1%}{verdict}",
                    flush=True,
                )
                holds &= not verdict
    return holds


def main():
    tasks = {"check": check, "fit": fit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=tasks, default="check")
    parser.add_argument("--family", choices=CHECKED, action="append", help="by default all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep netlists here, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        holds = tasks[arguments.task](arguments.family or CHECKED, arguments.keep or Path(scratch))
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
