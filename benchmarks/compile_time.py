"""The CPU time of compiling: against Vela, against another release, and as networks get deeper.

`--release PYTHON` names the interpreter of an environment that has that release. Needs `ethos-u-vela`.
Each compiler runs in a process of its own, in turns, and the least of its times counts.
"""

import argparse
import subprocess
import sys
import tempfile
import time

import numpy as np

import tvm_ext
from benchmarks.reference import reference_folder
from tests.model.networks import Network

ROUNDS = 6
TIMED = """
import sys, time
{imports}
start = time.process_time()
{work}
print(time.process_time() - start, time.process_time())
"""
OURS = TIMED.format(imports="import tvm_ext.model.compiler", work="tvm_ext.compile(sys.argv[1])")
VELA = TIMED.format(
    imports="from ethosu.vela import vela",
    work="vela.main([sys.argv[1], '--accelerator-config', 'ethos-u55-256'])",
)


def seconds(python, script, model):
    """Of the compiler's own call, and of the whole process."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([python, "-c", script, model], cwd=folder, capture_output=True, check=True)
    return [float(word) for word in done.stdout.split()[-2:]]


def deep_seconds(layers):
    net = Network(1, 16, 8, 8)
    x = net.x
    for _ in range(layers):
        x = net.node("Add", net.relu(net.conv(x, 16, 1)), net.random(1, 16, 1, 1))
        net.shapes[x] = net.shapes[net.x]
    samples = np.concatenate([net.rng.normal(size=(1, 16, 8, 8)) for _ in range(8)], dtype=np.float32)
    source, start = net.returning(x), time.process_time()
    tvm_ext.compile(source, calibration=samples, accept_loss=True)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="PYTHON")
    release, model = parser.parse_args().release, reference_folder() / "models" / "mobilenetv2_ptq.tflite"
    compilers = {"tvm_ext": (sys.executable, OURS), "vela": (sys.executable, VELA)}
    compilers |= {"release": (release, OURS)} if release else {}
    times = np.min([[seconds(*it, model.resolve()) for it in compilers.values()] for _ in range(ROUNDS)], 0)
    print(f"{'MobileNetV2, CPU seconds on this host':40} compiling  ours over it  process  ours over it")
    for name, (call, process) in zip(compilers, times, strict=True):
        print(f"{name:40}{call:10.2f}{times[0, 0] / call:14.2f}{process:9.2f}{times[0, 1] / process:14.2f}")
    deep_seconds(2)
    short, long = deep_seconds(50), deep_seconds(500)
    print(f"50 float layers take {short:.1f} s, and 500 take {long:.1f} s: {long / short:.1f} times as long")


if __name__ == "__main__":
    main()
