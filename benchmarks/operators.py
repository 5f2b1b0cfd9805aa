"""Layers as users write them: TOPI operators in ordinary layouts, with the baseline's epilogues."""

from tvm import te, topi


def convolution(shape, transposed=False):
    """The data, the weights and the int32 sums of a convolution, given as in the baseline's index."""
    x = te.placeholder((shape["batch"], shape["cin"], shape["height"], shape["width"]), "int8", "x")
    kernel, stride, pad, groups = (shape[key] for key in ("kernel", "stride", "pad", "groups"))
    if transposed:
        w = te.placeholder((shape["cin"], shape["cout"], *kernel), "int8", "w")
        return x, w, topi.nn.conv2d_transpose_nchw(x, w, stride, pad, "int32", (0, 0))
    w = te.placeholder((shape["cout"], shape["cin"] // groups, *kernel), "int8", "w")
    return x, w, topi.nn.group_conv2d_nchw(x, w, stride, pad, 1, groups, "int32")


def dense(shape):
    x = te.placeholder((shape["batch"], shape["cin"]), "int8", "x")
    w = te.placeholder((shape["cout"], shape["cin"]), "int8", "w")
    return x, w, topi.nn.dense(x, w, out_dtype="int32")


def layer(entry):
    """The PrimFunc for an entry with `op`, `shape` and `epilogue`."""
    shape = entry["shape"]
    x, w, total = dense(shape) if entry["op"] == "dense" else convolution(shape, "transpose" in entry["op"])
    bias = te.placeholder((shape["cout"],), "int32", "bias")

    def epilogue(*index):
        value = total[index]
        for step in entry["epilogue"]:
            match step.split():
                case "shift_right", amount:
                    value >>= int(amount)
                case "add", "bias":
                    value += bias[index[1]]
                case "min" | "max" as bound, limit:
                    value = getattr(te, bound)(value, int(limit))
                case "cast", dtype:
                    value = value.astype(dtype)
                case _:
                    raise ValueError(f"unknown epilogue step {step!r}")
        return value

    inputs = [x, w, bias] if "add bias" in entry["epilogue"] else [x, w]
    return te.create_prim_func([*inputs, te.compute(total.shape, epilogue, "y")])
