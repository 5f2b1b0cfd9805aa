"""What the rules say when they do not apply."""

import pytest
from tvm import te, topi

import tvm_ext


def build(output, *inputs, hw="pynq"):
    return tvm_ext.build(te.create_prim_func([*inputs, output]), hw)


def test_floats():
    x, w = te.placeholder((4, 16), "float32", "x"), te.placeholder((16, 16), "float32", "w")
    with pytest.raises(tvm_ext.Error, match="float32"):
        build(topi.nn.dense(x, w), x, w)


def test_wide_factors():
    x, w = te.placeholder((4, 16), "int16", "x"), te.placeholder((16, 16), "int8", "w")
    with pytest.raises(tvm_ext.Error, match="dense: x is int16, but the GEMM multiplies only int8 and uint8"):
        build(topi.nn.dense(x, w, out_dtype="int32"), x, w)


def test_products_that_wrap_before_the_sum():
    x, w, k = (
        te.placeholder((16,), "int8", "x"),
        te.placeholder((8, 16), "int8", "w"),
        te.reduce_axis((0, 16)),
    )
    with pytest.raises(tvm_ext.Error, match="can wrap around in int8; cast both factors to int32 first"):
        build(te.compute((8,), lambda i: te.sum((x[k] * w[i, k]).astype("int32"), k)), x, w)


def test_a_window_of_three_dimensions():
    x, w = te.placeholder((1, 16, 5, 5, 5), "int8", "x"), te.placeholder((16, 16, 3, 3, 3), "int8", "w")
    with pytest.raises(tvm_ext.Error, match="convolution: its window over x has more than two dimensions"):
        build(topi.nn.conv3d_ncdhw(x, w, 1, 1, 1, 1, "int32"), x, w)


def test_a_product_of_tensors_without_mul():
    a, b = te.placeholder((4, 16), "int32", "a"), te.placeholder((4, 16), "int32", "b")
    with pytest.raises(tvm_ext.Error, match="the pynq core has no MUL"):
        build(a * b, a, b)


@pytest.mark.parametrize("rows", [1 << 16, 1 << 30])
def test_too_much_work(rows):
    x, w = te.placeholder((rows, 1 << 15), "int8", "x"), te.placeholder((1 << 15, 1 << 15), "int8", "w")
    with pytest.raises(tvm_ext.Error, match=r"the limit is 400,000\. Split the work"):
        build(topi.nn.dense(x, w, out_dtype="int32"), x, w)
