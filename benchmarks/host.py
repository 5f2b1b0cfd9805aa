"""The host's time in a compiled model, over the time of the whole source model in onnxruntime or LiteRT.

Run as `python -m benchmarks.host [FILE...]`. By default it takes the reference networks, and YOLOv8n's layers
with random weights, which the name `yolov8n` also gives. Other files may be float ONNX models, such as those
that `benchmarks.quantising --folder` keeps; their open sizes become 128.
Both sides run in turn on one thread, and the best of several runs counts. "In a call" is all of a call but
its launches, whose simulation empties the host's caches. "Alone" is the report's figure: the host's steps
and packing. Each file is also run where only NumPy can be imported.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Before NumPy starts its threads.

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

import tvm_ext
from benchmarks.reference import reference_folder
from benchmarks.yolo import yolov8n
from tests.runtime.models.only_numpy import run_with_only_numpy

NETWORKS = (
    "resnet18_qdq_s8_pc.onnx",
    "mobilenetv2_ptq.tflite",
    "deeplabv3_dm05.tflite",
    "detector_traffic.tflite",
    "movenet_lightning.tflite",
    "lstm_mnist.tflite",
)
RUNS, LENGTH = 9, 128


def random_array(shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    # Wide integers are tokens, masks or segments, and bits suit them all.
    return random.uniform(0, {"float32": 1, "int64": 2}.get(dtype.name, 127), shape).astype(dtype)


def in_litert(path):
    machine = Interpreter(str(path), num_threads=1)
    machine.allocate_tensors()
    for port in machine.get_input_details():
        machine.set_tensor(port["index"], random_array(port["shape"], np.dtype(port["dtype"])))
    return machine.invoke, {}


def in_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, sample, sizes = onnxruntime.InferenceSession(path, options), {}, {}
    for port in session.get_inputs():
        sizes |= {size: LENGTH for size in port.shape[1:] if isinstance(size, str)}
        shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in port.shape]
        sample[port.name] = random_array(shape, np.dtype(port.type[7:-1].replace("float", "float32")))
    is_float = path.name not in NETWORKS
    data = [{name: random_array(it.shape, it.dtype, seed) for name, it in sample.items()} for seed in (1, 2)]
    settings = {"sizes": sizes, "calibration": data if is_float else None, "accept_loss": True}
    return lambda: session.run(None, sample), settings


def measure(path):
    run_source, settings = (in_litert if path.suffix == ".tflite" else in_onnxruntime)(path)
    model = tvm_ext.compile(path, **settings)
    sample = {spec.name: random_array(spec.shape, np.dtype(spec.dtype)) for spec in model.inputs}
    ours, theirs = [], []
    for _ in range(RUNS):
        start = time.perf_counter()
        results, cost = model.measure(sample)
        middle = time.perf_counter()
        run_source()
        ours.append(middle - start - cost.seconds)
        theirs.append(time.perf_counter() - middle)
    alone = model.report().to_dict(timed=True)["host_ms"] / 1e3
    print(
        f"{path.name:26}{cost.launches:9}{min(theirs) * 1e3:12.2f}",
        *(f"{it * 1e3:9.2f} ({it / min(theirs):5.2f})" for it in (min(ours), alone)),
        f"  {with_only_numpy(model, sample, results)}",
        flush=True,
    )
    return model


def with_only_numpy(model, sample, expected):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "net.vta"))
        results = run_with_only_numpy(path, sample)
    if isinstance(results, str):
        return results.strip()
    return "same" if all(map(np.array_equal, results, expected.values())) else "DIFFERENT"


def main():
    time.perf_counter = time.process_time  # So that other programs do not count, on either side.
    print(
        f"{'network':26}{'launches':>9}{'source, ms':>12}{'in a call, ms':>18}{'alone, ms':>18}   only NumPy"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or (*(reference_folder() / "models" / it for it in NETWORKS), "yolov8n"):
            if name == "yolov8n":
                onnx.save(yolov8n(), name := Path(folder, "yolov8n.onnx"))
            measure(Path(name))


if __name__ == "__main__":
    main()
