"""Untuned cycles on `pynq` for networks that the baseline does not hold, beside the baseline's bound."""

import math
import sys

import tvm_ext
from benchmarks.operators import layer

EPILOGUE = ["shift_right 8", "min 127", "max 0", "cast int8"]
LARGE_3X3_TARGET = 1.06

# Layers are (image size, inputs, outputs, kernel, stride, groups, uses).
LARGE_3X3 = {
    "VGG-16": [
        (224, 3, 64, 3, 1, 1, 1), (224, 64, 64, 3, 1, 1, 1), (112, 64, 128, 3, 1, 1, 1),
        (112, 128, 128, 3, 1, 1, 1), (56, 128, 256, 3, 1, 1, 1), (56, 256, 256, 3, 1, 1, 2),
        (28, 256, 512, 3, 1, 1, 1), (28, 512, 512, 3, 1, 1, 2), (14, 512, 512, 3, 1, 1, 3),
    ],
    "Tiny YOLOv3": [
        (416, 3, 16, 3, 1, 1, 1), (208, 16, 32, 3, 1, 1, 1), (104, 32, 64, 3, 1, 1, 1),
        (52, 64, 128, 3, 1, 1, 1), (26, 128, 256, 3, 1, 1, 1), (13, 256, 512, 3, 1, 1, 2),
        (13, 512, 1024, 3, 1, 1, 1), (13, 1024, 256, 1, 1, 1, 1), (13, 512, 255, 1, 1, 1, 1),
        (13, 256, 128, 1, 1, 1, 1), (26, 384, 256, 3, 1, 1, 1), (26, 256, 255, 1, 1, 1, 1),
    ],
    "U-Net": [
        (256, 3, 32, 3, 1, 1, 1), (256, 32, 32, 3, 1, 1, 2), (128, 32, 64, 3, 1, 1, 1),
        (128, 64, 64, 3, 1, 1, 2), (64, 64, 128, 3, 1, 1, 1), (64, 128, 128, 3, 1, 1, 2),
        (32, 128, 256, 3, 1, 1, 1), (32, 256, 256, 3, 1, 1, 1), (64, 256, 128, 3, 1, 1, 1),
        (128, 128, 64, 3, 1, 1, 1), (256, 64, 32, 3, 1, 1, 1),
    ],
}  # fmt: skip
OTHERS = {
    "AlexNet": [
        (227, 3, 96, 11, 4, 1, 1), (27, 96, 256, 5, 1, 2, 1), (13, 256, 384, 3, 1, 1, 1),
        (13, 384, 384, 3, 1, 2, 1), (13, 384, 256, 3, 1, 2, 1),
    ],
    "SqueezeNet 1.1": [
        (224, 3, 64, 3, 2, 1, 1), (55, 64, 16, 1, 1, 1, 2), (55, 16, 64, 1, 1, 1, 2),
        (55, 16, 64, 3, 1, 1, 2), (27, 256, 32, 1, 1, 1, 2), (27, 32, 128, 1, 1, 1, 2),
        (27, 32, 128, 3, 1, 1, 2), (13, 384, 48, 1, 1, 1, 2), (13, 48, 192, 3, 1, 1, 2),
        (13, 512, 64, 1, 1, 1, 2), (13, 64, 256, 3, 1, 1, 2), (13, 512, 1000, 1, 1, 1, 1),
    ],
}  # fmt: skip


def entry(size, inputs, outputs, kernel, stride, groups):
    shape = {"batch": 1, "height": size, "width": size, "cin": inputs, "cout": outputs, "groups": groups}
    shape |= {"kernel": [kernel] * 2, "stride": [stride] * 2, "pad": [kernel // 2] * 4}
    return {"op": "conv2d", "shape": shape, "epilogue": EPILOGUE}


def bound(size, inputs, outputs, kernel, stride, groups):
    """The larger of computing and of reading every operand once, as the baseline defines it."""
    hw = tvm_ext.Hardware.resolve("pynq")
    block, costs = hw.geometry.block, hw.core.costs
    vectors = math.ceil(size / stride) ** 2 * math.ceil(outputs / block)
    steps = math.ceil(inputs // groups * kernel**2 / block)
    compute = vectors * ((steps + 1) * costs.gemm_step + (len(EPILOGUE) - 1) * costs.alu_immediate_step)
    read = (size**2 * inputs + outputs * inputs // groups * kernel**2) * costs.load_byte
    return round(max(compute, read) + costs.launch)


def main(verbose):
    print(f"{'network (modelled cycles)':32}{'ours':>12}{'bound':>12}{'ratio':>7}  target")
    for name, layers in (LARGE_3X3 | OTHERS).items():
        cycles = least = 0
        for *shape, uses in layers:
            ours, limit = tvm_ext.build(layer(entry(*shape)), "pynq").cycles, bound(*shape)
            cycles, least = cycles + ours * uses, least + limit * uses
            if verbose:
                print(f"  {shape!s:30}{ours:12,}{limit:12,}{ours / limit:7.3f}")
        target = LARGE_3X3_TARGET if name in LARGE_3X3 else ""
        print(f"{name:32}{cycles:12,}{least:12,}{cycles / least:7.3f}  {target}")


if __name__ == "__main__":
    main("--layers" in sys.argv)
