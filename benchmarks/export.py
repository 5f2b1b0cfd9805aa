"""Export whole networks as C, and compare them with the Python runtime: answers, host time and code size.

Run as `python -m benchmarks.export [--folder FOLDER] [NAME...]`; by default it takes the first three.
The folder is that of `benchmarks.quantising`. The host's CPU time is all of a call but its launches, and
the best of several. Code is counted for a Cortex-A9, which needs arm-none-eabi-gcc.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy starts its threads.

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tvm_ext
from benchmarks import float_networks
from benchmarks.host import random_array
from benchmarks.models import TOKENS, show
from benchmarks.quantising import Target, pictures
from benchmarks.reference import reference_folder
from tests.runtime.export.programs import HERE, shell
from tvm_ext.runtime.export import export_model

FILES = (
    "resnet18_qdq_s8_pc.onnx",
    "mobilenetv2_ptq.tflite",
    "detector_traffic.tflite",
    "deeplabv3_dm05.tflite",
    "movenet_lightning.tflite",
    "lstm_mnist.tflite",
)
NAMES = (*FILES, "minilm", "vit_tiny", "resnet50")
CNNS = ("resnet18_qdq_s8_pc.onnx", "mobilenetv2_ptq.tflite", "resnet50")
RUNS, MOST_CODE_BYTES = 9, 24 << 10
CORTEX_A9 = ("-O2", "-mcpu=cortex-a9", "-mfpu=neon", "-mfloat-abi=hard", "-ffreestanding")


def compiled(name, folder):
    """The model, and a sample for it."""
    if name in FILES:
        model = tvm_ext.compile(reference_folder() / "models" / name)
        return model, {it.name: random_array(it.shape, np.dtype(it.dtype)) for it in model.inputs}
    if name == "minilm":
        samples, sizes = float_networks.texts(33), {"sequence_length": TOKENS}
    else:
        samples, sizes = pictures(Target())[0][:9], {}
    return tvm_ext.compile(
        float_networks.exported(name, folder), calibration=samples[1:], sizes=sizes
    ), samples[0]


def python_seconds(model, sample):
    start = time.perf_counter()
    _, cost = model.measure(sample)
    return time.perf_counter() - start - cost.seconds


def show_answers(model, sample, data):
    """A float output is judged in steps of 1/255 of its range."""
    steps, differing, count = 0, 0, 0
    for expected in model.run([sample])[0].values():
        found = np.frombuffer(data, expected.dtype, expected.size).reshape(expected.shape).astype(float)
        step = (np.ptp(expected) or 1) / 255 if expected.dtype.kind == "f" else 1
        steps, data = max(steps, np.abs(found - expected).max() / step), data[expected.nbytes :]
        differing, count = differing + np.count_nonzero(found != expected), count + expected.size
    figure = f"{differing:,} of {count:,} values differ, by {steps:.2g} steps at most"
    return show("answers", figure if differing else "the same bytes", "1 step", steps <= 1)


def code_bytes(folder):
    """Of a program with the Zynq port and everything of the runtime that the model uses."""
    shell("make", "CC=arm-none-eabi-gcc", f"CFLAGS={' '.join(CORTEX_A9)}", folder=folder)
    sources = "-I.", "-Iruntime", "-Iports", HERE / "firmware.c", "libnet.a", "-lgcc"
    shell("arm-none-eabi-gcc", *CORTEX_A9, "-nostdlib", "-Wl,--gc-sections", *sources, folder=folder)
    return int(
        re.search(r"^\.text +(\d+)", shell("arm-none-eabi-size", "-A", "a.out", folder=folder), re.M)[1]
    )


def run(name, networks, folder):
    print(name, flush=True)
    model, sample = compiled(name, networks)
    model.save(folder / "net.vta")
    start = time.monotonic()  # CPU time would leave out the compilers.
    needs = export_model(folder / "net.vta", folder).needs
    middle = time.monotonic()
    shell("make", "sim", folder=folder)
    show("building", f"{middle - start:.1f} s to export, {time.monotonic() - middle:.1f} s for make sim")
    show(
        "memory",
        f"{needs.arena_bytes / 2**20:.1f} MiB of arena, {needs.scratch_bytes / 2**20:.2f} of scratch",
    )
    (folder / "in.bin").write_bytes(b"".join(sample[it.name].tobytes() for it in model.inputs))
    ours = float(shell("./run_sim", "in.bin", "out.bin", RUNS, folder=folder).split()[0])
    theirs = 1e3 * min(python_seconds(model, sample) for _ in range(RUNS))
    holds = show_answers(model, sample, (folder / "out.bin").read_bytes())
    holds &= show("host", f"{ours:.2f} ms, {ours / theirs:.2f} of the Python runtime's", "1", ours <= theirs)
    if name in CNNS:
        size = code_bytes(folder)
        holds &= show("code", f"{size:,} bytes", f"{MOST_CODE_BYTES:,}", size < MOST_CODE_BYTES)
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES[:3], help=f"parts of {', '.join(NAMES)}, or all")
    parser.add_argument("--folder", type=Path, default=Path("build/float_networks"))
    arguments, missed = parser.parse_args(), []
    time.perf_counter = time.process_time  # As in run_sim, so that other programs do not count.
    for name in NAMES:
        if any(wanted == "all" or wanted in name for wanted in arguments.names):
            with tempfile.TemporaryDirectory() as folder:
                missed += [] if run(name, arguments.folder, Path(folder)) else [name]
    sys.exit(f"missed a target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
