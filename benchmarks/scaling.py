"""How the time and memory of a build grow with the layer, and how fast too large a one is refused."""

import time
import tracemalloc

import tvm_ext
from benchmarks.operators import layer
from benchmarks.unseen import entry

SIZE, CHANNELS = 56, 64


def convolution(batch=1, size=SIZE):
    description = entry(size, CHANNELS, CHANNELS, 3, 1, 1)
    description["shape"]["batch"] = batch
    return layer(description)


def measure(func):
    """Instructions, CPU seconds, and the peak of Python's and NumPy's memory in MB."""
    start = time.process_time()
    kernel = tvm_ext.build(func)
    seconds = time.process_time() - start
    tracemalloc.start()
    tvm_ext.build(func)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return sum(len(stream.instructions) for stream in kernel.program.streams), seconds, peak / 1e6


def main():
    tvm_ext.build(convolution(size=8))
    cases = {
        f"{SIZE}x{SIZE}, {CHANNELS} channels, 3x3": convolution(),
        "10 times the batch": convolution(batch=10),
        "10 times the area": convolution(size=round(SIZE * 10**0.5)),
        "100 times the batch": convolution(batch=100),
    }
    print(f"{'measured on this host':28}{'instructions':>13}{'seconds':>9}{'MB':>7}")
    for name, func in cases.items():
        instructions, seconds, megabytes = measure(func)
        print(f"{name:28}{instructions:13,}{seconds:9.2f}{megabytes:7.1f}")
    start = time.process_time()
    try:
        tvm_ext.build(convolution(batch=100_000))
    except tvm_ext.Error as error:
        print(f"100,000 times the batch is refused after {time.process_time() - start:.2f} s: {error}")


if __name__ == "__main__":
    main()
