"""Time the native simulator on recorded ResNet-18 layers, beside onnxruntime's one-thread QLinearConv.

Run as `python -m benchmarks.simulator`. Both are measured on this host, in CPU time, turn by turn.
"""

import argparse
import time

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.reference import reference_folder
from tvm_ext.hw.recording import Recording
from tvm_ext.hw.sim import Simulator, kernels

TARGET = 0.25  # Of onnxruntime's speed, on the 3x3 layers.
STREAM_ADDRESS = 0xF000_0000


def simulator_call(recording, kernel):
    """A function that runs the launch, once its result has been checked."""
    simulator = Simulator(recording.hw, kernel=kernel)
    memory = {address: data.copy() for address, data in recording.before}
    for address, data in {**memory, STREAM_ADDRESS: recording.instructions.copy()}.items():
        simulator.map(address, data)

    def call():
        simulator.run(STREAM_ADDRESS, len(recording.instructions))

    first_seconds = cpu_seconds(call)
    assert all(np.array_equal(memory[address], data) for address, data in recording.after)
    return call, first_seconds


def onnxruntime_call(shape):
    """A function that runs the same layer with uint8 inputs and int8 weights, onnxruntime's fastest types."""
    rng = np.random.default_rng(0)
    constants = {
        "x_scale": np.float32(0.02),
        "x_zero": np.uint8(128),
        "w": rng.integers(-128, 128, (shape["cout"], shape["cin"], *shape["kernel"]), np.int8),
        "w_scale": np.float32(0.01),
        "w_zero": np.int8(0),
        "y_scale": np.float32(0.5),
        "y_zero": np.uint8(128),
        "bias": rng.integers(-999, 999, shape["cout"], np.int32),
    }
    x = rng.integers(0, 256, (shape["batch"], shape["cin"], shape["height"], shape["width"]), np.uint8)
    graph = helper.make_graph(
        [
            helper.make_node(
                "QLinearConv", ["x", *constants], ["y"], strides=shape["stride"], pads=shape["pad"]
            )
        ],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.UINT8, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})


def cpu_seconds(call):
    start = time.thread_time()
    call()
    return time.thread_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=kernels(), default=kernels()[0])
    parser.add_argument("--repeat", type=int, default=30)
    arguments = parser.parse_args()
    paths = sorted((reference_folder() / "vectors").glob("*resnet18*.npz"))

    print(f"{arguments.kernel} kernel and onnxruntime {onnxruntime.__version__}, in GMAC/s")
    print(f"{'layer':20}{'taps':>6}{'first run':>11}{'simulator':>11}{'onnxruntime':>13}{'ratio':>8}")
    ratios = []
    for path in paths:
        recording = Recording.load(path)
        shape = recording.meta["shape"]
        ours, first_seconds = simulator_call(recording, arguments.kernel)
        theirs = onnxruntime_call(shape)
        turns = [(cpu_seconds(ours), cpu_seconds(theirs)) for _ in range(arguments.repeat)]
        sizes = [shape[key] for key in ("batch", "out_height", "out_width", "cin", "cout")]
        gmacs = np.prod([*sizes, *shape["kernel"]]) / 1e9
        speed, their_speed = gmacs / np.min(turns, axis=0)
        taps = "x".join(map(str, shape["kernel"]))
        print(
            f"{path.stem:20}{taps:>6}{gmacs / first_seconds:11.1f}{speed:11.1f}{their_speed:13.1f}"
            f"{speed / their_speed:8.2f}"
        )
        if taps == "3x3":
            ratios.append(speed / their_speed)
    print(
        f"3x3 layers: least ratio {min(ratios):.2f}, median {np.median(ratios):.2f}; the target is {TARGET}"
    )


if __name__ == "__main__":
    main()
