import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_ext
from tests.model.networks import Network, classifier, operators_on, run_in_onnxruntime
from tvm_ext.bridge.llvm import build_relax
from tvm_ext.model import passes
from tvm_ext.model.frontends import import_model
from tvm_ext.runtime.program import Role

STAGES = [passes.Canonicalize(), passes.RewriteToIntegers(), passes.FuseIntegerOps()]


@pytest.mark.parametrize("last", [1, 2, 3])
def test_the_module_stays_valid_and_runs_on_the_cpu(last):
    net = Network(1, 3, 6, 6)
    pieces = [net.conv(net.x, 16, 1) for _ in range(2)]
    source, sample = net.quantized(net.conv(net.node("Concat", *pieces, axis=1), 4, 1)), net.sample()
    module = import_model(source).module
    for stage in STAGES[:last]:
        module = tvm.transform.Sequential([relax.transform.DeadCodeElimination(), stage])(module)
        assert relax.analysis.check_well_formed(module)
    (result,), (expected,) = build_relax(module)["main"](sample["x"]), run_in_onnxruntime(source, sample)
    np.testing.assert_allclose(result, expected, atol=np.ptp(expected) / 50)


def test_a_module_can_be_compiled_after_the_first_passes():
    net = Network(1, 3, 6, 6)
    source, x = net.quantized(net.conv(net.conv(net.x, 16), 4)), net.sample()["x"]
    resumed = tvm_ext.compile(tvm.transform.Sequential(STAGES)(import_model(source).module))
    assert operators_on("device", resumed.report().to_dict()) == ["conv2d", "conv2d"]
    np.testing.assert_array_equal(resumed(x), tvm_ext.compile(source)(x))


def test_only_the_ends_of_a_network_are_packed_at_run_time():
    net, y = classifier()
    first, launch, last = tvm_ext.compile(net.quantized(y)).program.steps
    assert (len(first.writes), len(last.tensors) - len(last.writes)) == (1, 1)
    assert len(launch.instructions)


def test_a_chain_of_hundreds_of_layers_is_one_launch_with_room_for_two_tensors():
    net = Network(1, 16, 8, 8)
    x = net.x
    for _ in range(300):
        x = net.node("MaxPool", net.conv(x, 16, 1) if x == net.x else x, kernel_shape=[3, 3], pads=[1] * 4)
    program = tvm_ext.compile(net.quantized(x)).program
    assert len(program.streams) == 1
    assert sum(tensor.role is Role.WORKSPACE for tensor in program.tensors) == 302
    assert program.workspace_bytes == 2 * 16 * 8 * 8


def build_module(parameters, body):
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(body(*parameters))
        builder.emit_func_output(result)
    return builder.get()


def test_a_module_that_is_in_integers_already_is_fused_and_exact():
    rng, op = np.random.default_rng(0), relax.op

    def constant(*shape, dtype="int8", low=-128, high=128):
        return relax.const(rng.integers(low, high, shape), dtype)

    def body(x):
        sums = op.nn.conv2d(x, constant(8, 8, 3, 3), padding=1, out_dtype="int32")
        shifted = op.right_shift(op.add(sums, constant(1, 8, 1, 1, dtype="int32")), relax.const(9))
        y = op.astype(op.clip(op.add(shifted, op.astype(x, "int32")), 0, 127), "int8")
        flat = op.reshape(op.nn.max_pool2d(y, 2, 2), (1, 72))
        return op.matmul(flat, constant(72, 5), "int32")

    module = build_module([relax.Var("x", relax.TensorType((1, 8, 6, 6), "int8"))], body)
    model, x = tvm_ext.compile(module), rng.integers(-128, 128, (1, 8, 6, 6), np.int8)
    np.testing.assert_array_equal(model(x), build_relax(module)["main"](x)[0])
    expected = ["conv2d+add+right_shift+add+clip+max_pool2d", "matmul"]
    assert operators_on("device", model.report().to_dict()) == expected


def test_a_float_module_keeps_its_probabilities_beside_its_coordinates():
    rng, op = np.random.default_rng(0), relax.op

    def body(x):
        scores = op.matmul(x, relax.const(rng.normal(0, 0.3, (8, 3)), "float32"))
        return op.concat([op.multiply(scores, relax.const(300.0)), op.sigmoid(scores)], 1)

    module = build_module([relax.Var("x", relax.TensorType((1, 8), "float32"))], body)
    x = rng.normal(size=(1, 8)).astype(np.float32)
    result, (expected,) = tvm_ext.compile(module, calibration=[x, -x])(x), build_relax(module)["main"](x)
    np.testing.assert_allclose(result[:, 3:], expected[:, 3:], atol=0.01)


def test_outputs_may_repeat_or_be_inputs_or_constants():
    def body(x, scalar):
        doubled = relax.op.add(x, x)
        return relax.Tuple([x, doubled, doubled, relax.const([1, 2], "int64"), relax.op.negative(scalar)])

    parameters = [
        relax.Var("x", relax.TensorType((3,), "int8")),
        relax.Var("s", relax.TensorType((), "int32")),
    ]
    results = tvm_ext.compile(build_module(parameters, body))(np.int8([1, 2, 3]), np.int32(4))
    assert [result.tolist() for result in results] == [[1, 2, 3], [2, 4, 6], [2, 4, 6], [1, 2], -4]


@pytest.mark.parametrize("name", ["sums", "shifted", "y"])
def test_any_step_of_an_integer_layer_keeps_it_on_the_host(name):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4, 32), "int8"))
    with builder.function("main", [x]):
        sums = builder.emit(relax.op.matmul(x, relax.const(np.ones((32, 16), np.int8)), "int32"), "sums")
        shifted = builder.emit(relax.op.right_shift(sums, relax.const(4, "int32")), "shifted")
        builder.emit_func_output(builder.emit(relax.op.astype(shifted, "int8"), "y"))
    assert operators_on("device", tvm_ext.compile(builder.get()).report().to_dict())
    assert not operators_on("device", tvm_ext.compile(builder.get(), on_host=name).report().to_dict())
