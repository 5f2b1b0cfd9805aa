"""The quantised forms of ONNX, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests.model.frontends.onnx_models import (
    Net,
    assert_canonical,
    assert_close,
    calls,
    check,
    needs_recent_onnxruntime,
    operators,
    run_imported,
    run_onnxruntime,
)
from tvm_ext.bridge.relax import nodes
from tvm_ext.errors import InputError
from tvm_ext.model.frontends import import_model

MICROSOFT = {"domain": "com.microsoft"}
IN, OUT = (0.05, np.uint8(114)), (0.11, np.uint8(90))


def test_ties_round_to_even_and_ends_saturate():
    net = Net()
    x = net.input(sample=np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -1e9], np.float32))
    check(net, net.QuantizeLinear(x, 1.0, np.int8(3)), net.QuantizeLinear(x, 1.0))


def test_activations_may_have_a_scale_for_each_channel():
    net = Net()
    parameters = np.array([0.1, 0.2, 0.3], np.float32), np.array([1, -2, 3], np.int8)
    turned = net.Transpose(net.input(2, 4, 3), perm=[0, 2, 1])
    check(net, net.DequantizeLinear(net.QuantizeLinear(turned, *parameters), *parameters, axis=-2))


def test_qoperator_layers():
    net = Net()
    scales = np.linspace(0.001, 0.003, 4, dtype=np.float32)

    def weights(*shape):
        return net.array(*shape, dtype="uint8"), scales, np.full(4, 120, np.uint8)

    bias = np.arange(-2000, 2000, 1000, np.int32)
    picture, rows = net.input(1, 3, 5, 5, dtype="uint8"), net.input(2, 6, dtype="uint8")
    imported = check(
        net,
        net.QLinearConv(picture, *IN, *weights(4, 3, 3, 3), *OUT, bias, pads=[1, 0, 2, 1]),
        net.QLinearMatMul(rows, *IN, *weights(6, 4), *OUT),
        net.QGemm(rows, *IN, *weights(4, 6), bias, *OUT, transB=1, alpha=0.5, **MICROSOFT),
        net.QLinearGlobalAveragePool(picture, *IN, *OUT, channels_last=1, **MICROSOFT),
        net.QLinearAveragePool(
            picture, *IN, *OUT, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, **MICROSOFT
        ),
        lsb=1,
    )
    assert_canonical(imported)


def test_qgemm_may_end_in_floats():
    net = Net()
    weights = net.array(6, 4, dtype="uint8"), 0.01, np.uint8(7)
    bias = np.arange(4, dtype=np.int32) * 500
    check(net, net.QGemm(net.input(2, 6, dtype="uint8"), *IN, *weights, bias, alpha=2.0, **MICROSOFT))


def test_qoperator_elementwise():
    net = Net()
    a, b = net.input(2, 3, 4, dtype="uint8"), net.input(2, 1, 4, dtype="uint8")
    probability = (1 / 256, np.uint8(0))
    check(
        net,
        net.QLinearAdd(a, *IN, b, *OUT, *OUT, **MICROSOFT),
        net.QLinearMul(a, *IN, b, 0.01, np.uint8(9), *OUT, **MICROSOFT),
        net.QLinearConcat(*OUT, a, *IN, b, *OUT, axis=1, **MICROSOFT),
        net.QLinearLeakyRelu(a, *IN, *OUT, alpha=0.2, **MICROSOFT),
        net.QLinearSigmoid(a, *IN, *probability, **MICROSOFT),
        net.QLinearSoftmax(a, *IN, *probability, axis=1, opset=13, **MICROSOFT),
        net.QLinearSoftmax(a, *IN, *probability, axis=1, opset=11, **MICROSOFT),
        lsb=1,
    )


def test_integer_tensors_are_moved_as_floats():
    net = Net()
    x = net.QuantizeLinear(net.input(1, 2, 4, 4), *IN)
    x = net.MaxPool(
        net.Pad(x, [0, 0, 1, 0, 0, 0, 0, 1], np.uint8(200)), kernel_shape=[2, 2], pads=[1, 1, 0, 0]
    )
    x = net.Resize(net.Concat(x, x, axis=1), "", np.array([1, 1, 2, 2], np.float32))
    imported = check(net, net.Flatten(net.Transpose(x, perm=[0, 2, 3, 1])))
    for operator in ("nn.pad", "nn.max_pool2d", "concat", "image.resize2d", "permute_dims", "reshape"):
        assert [nodes.dtype_of(call) for call in calls(imported, operator)] == ["float32"]


def test_fake_quantised_weights_and_separate_padding_are_folded():
    net = Net()
    scales, zeros = np.full(4, 0.02, np.float32), np.zeros(4, np.int8)
    weights = net.DequantizeLinear(
        net.QuantizeLinear(net.array(4, 2, 3, 3), scales, zeros, axis=0), scales, zeros, axis=0
    )
    x = net.DequantizeLinear(net.input(1, 2, 6, 6, dtype="uint8"), *IN)
    x = net.Pad(net.MaxPool(x, kernel_shape=[2, 2]), [0, 0, 0, 0, 0, 0, 1, 2])
    imported = check(net, net.Conv(x, weights, pads=[1, 0, 0, 0]))
    assert_canonical(imported)
    assert nodes.ints(calls(imported, "nn.conv2d")[0].attrs.padding) == (1, 0, 1, 2)


@pytest.mark.parametrize(
    "dtype", ["uint8", pytest.param("int8", marks=needs_recent_onnxruntime("it has no signed ConvInteger"))]
)
def test_integer_products_are_exact_and_plain_int8(dtype):
    net = Net()
    rows, zero = net.input(2, 3, 5, dtype=dtype), net.input(dtype=dtype)
    picture, kernel = net.input(1, 4, 5, 5, dtype=dtype), net.array(6, 2, 3, 3, dtype=dtype)
    imported = check(
        net,
        net.MatMulInteger(rows, net.array(5, 4, dtype=dtype), zero, net.array(4, dtype=dtype)),
        net.MatMulInteger(rows, net.input(2, 5, 2, dtype=dtype), zero, zero),
        net.ConvInteger(
            picture, kernel, zero, net.array(dtype=dtype), group=2, pads=[1, 0, 1, 2], strides=[2, 1]
        ),
    )
    for call in calls(imported, "matmul") + calls(imported, "nn.conv2d"):
        assert [nodes.dtype_of(value) for value in (*call.args, call)] == ["int8", "int8", "int32"]


def test_bounds_and_fill_values_may_be_quantised():
    net = Net()
    x, limit = (
        net.DequantizeLinear(net.input(8, dtype="uint8"), *IN),
        net.DequantizeLinear(np.uint8(140), *IN),
    )
    assert operators(check(net, net.Pad(x, [1, 2], limit), net.Clip(x, 0.0, limit)))["clip"] == 1


def test_a_clip_of_integers_moves_before_the_quantise():
    net = Net()
    x = net.QuantizeLinear(net.input(200), 0.03, np.int8(-20))
    imported = check(net, net.Relu(x), net.Clip(x, np.int8(-50), np.int8(9)), net.Clip(x, np.int8(-128)))
    assert [nodes.dtype_of(call) for call in calls(imported, "clip")] == ["float32"] * 2


def test_the_source_neither_saturates_nor_wraps():
    net = Net(opset=10)
    picture = net.input(sample=np.full((1, 64, 1, 1), 255, np.uint8))
    weights, zero = np.full((2, 64, 1, 1), 127, np.int8), np.int8(0)
    scales, bias = np.array([1e-4, 1e-7], np.float32), np.array([0, 2**31 - 1], np.int32)
    outputs = (
        net.QLinearConv(
            picture, 1.0, np.uint8(0), weights, scales, np.zeros(2, np.int8), 1.0, np.uint8(0), bias
        ),
        net.MatMulInteger(net.Flatten(picture), weights.reshape(64, 2), np.uint8(0), zero),
    )
    tensors = import_model(net.model(*outputs)).run_source(net.samples)
    total = 64 * 255 * 127
    assert tensors[outputs[0]].ravel().tolist() == [round(total * 1e-4), round((total + 2**31) * 1e-7)]
    assert tensors[outputs[1]].tolist() == [[total, total]]


def test_dynamic_quantisation():
    net = Net()
    x, constant = net.input(3, 8), net.input(sample=np.zeros(4, np.float32))
    weights = net.array(8, 4, dtype="uint8"), 0.01, np.uint8(100)
    check(
        net,
        *net.DynamicQuantizeLinear(x, outputs=3),
        *net.DynamicQuantizeLinear(constant, outputs=3),
        net.DynamicQuantizeMatMul(x, *weights, net.array(4), **MICROSOFT),
    )


def residual_network():
    net = Net()
    x = net.Relu(net.Conv(net.input(1, 3, 8, 8), net.array(4, 3, 3, 3), net.array(4), pads=[1] * 4))
    x = net.Add(x, net.Conv(x, net.array(4, 1, 3, 3), group=4, pads=[1] * 4))
    x = net.Flatten(net.GlobalAveragePool(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])))
    return net, net.model(net.Gemm(x, net.array(5, 4), net.array(5), transB=1))


@pytest.fixture(scope="module", params=["QDQ", "QOperator"])
def quantized(request, tmp_path_factory):
    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    net, model = residual_network()
    samples, path = iter([net.samples]), tmp_path_factory.mktemp("onnx") / "net.onnx"
    form, unsigned = quantization.QuantFormat[request.param], quantization.QuantType.QUInt8
    quantization.quantize_static(model, path, Reader(), form, activation_type=unsigned, weight_type=unsigned)
    return import_model(path), onnx.load(path), net.samples


def test_both_static_forms_import_alike(quantized):
    imported, model, samples = quantized
    assert_canonical(imported)
    layers = {name: count for name, count in operators(imported).items() if "quantize" not in name}
    assert layers == {
        "nn.conv2d": 2,
        "add": 3,
        "nn.max_pool2d": 1,
        "nn.avg_pool2d": 1,
        "reshape": 1,
        "matmul": 1,
    }
    step = float(nodes.value_of(calls(imported, "dequantize")[-1].args[1]))
    assert_close(run_imported(imported, samples), run_onnxruntime(model, samples), lsb=1.01 * step)


def test_layers_are_named_after_the_nodes(quantized):
    imported, _, _ = quantized
    bindings = nodes.bindings_of(imported.module["main"])
    names = [
        imported.layer_name(var.name) for var, value in bindings if nodes.operator_of(value) == "nn.conv2d"
    ]
    assert [name.removesuffix("_quant") for name in names] == ["conv0", "conv2"]


def test_the_source_runs_from_given_tensors(quantized):
    imported, model, samples = quantized
    tensors = imported.run_source(samples)
    *inner, output = tensors
    assert_close([tensors[output]], run_onnxruntime(model, samples))
    pooled = next(name for name in inner if tensors[name].shape == (1, 4, 4, 4))
    changed = imported.run_source(samples, {pooled: np.zeros_like(tensors[pooled]), "unknown": np.zeros(1)})
    differing = [name for name in tensors if not np.array_equal(tensors[name], changed[name])]
    assert differing == list(tensors)[inner.index(pooled) + 1 :]


@pytest.mark.parametrize("scale", [0.0, -1.0, float("nan")])
def test_an_impossible_scale_is_refused(scale):
    net = Net()
    with pytest.raises(
        InputError, match=r"'quantizelinear0_out0' is quantised with a scale that is not a positive"
    ):
        import_model(net.model(net.QuantizeLinear(net.input(4), scale)))


@pytest.mark.parametrize(
    "name", ["resnet18_qop_u8_pc.onnx", "tiny_dscnn_int8.onnx", "mobilenetv2_ptq.tflite"]
)
def test_published_networks_are_canonical(reference, name):
    imported = import_model(reference / "models" / name)
    assert_canonical(imported)
    assert operators(imported)["permute_dims"] == name.endswith("tflite")
