"""Data is cut into runs only where the graph keeps rows apart."""

import numpy as np
import onnx
import pytest
from tvm.relax.frontend.onnx import from_onnx

import tvm_ext
from tests.model.networks import Network, run_in_onnxruntime
from tvm_ext.errors import InputError
from tvm_ext.model.frontends import import_model

X = np.random.default_rng(0).integers(-60, 60, (6, 8)).astype(np.float32) / 64
ATTENTION = "t = Transpose(r)  s = MatMul(r, t)  p = Softmax(s)  y = MatMul(p, r)"
DEPENDENT = {
    "attention": ATTENTION,
    "sharp attention": ATTENTION.replace("p = Softmax(s)", "u = Add(s, s)  p = Softmax(u)"),
    "running sum": "y = CumSum(r, zero)",
    "total": "y = ReduceMax<axes = [0]>(r)",
    "count": "n = Size(r)  f = Cast<to = 1>(n)  y = Div(r, f)",
    "pairs": "t = Transpose(r)  y = MatMul(r, t)",
}


def model(body, shape="tokens, 8"):
    source = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 17]>
        net (float[{shape}] x) => (float y)
           <float step = {{0.015625}}, int8 centre = {{0}}, int64 zero = {{0}},
            int64[1] first = {{0}}, int64[2] one_row = {{1, 8}}>
        {{ q = QuantizeLinear(x, step, centre)  r = DequantizeLinear(q, step, centre)  {body} }}""")
    source.graph.output[0].type.tensor_type.ClearField("shape")
    return source


@pytest.mark.parametrize("body", DEPENDENT.values(), ids=DEPENDENT)
@pytest.mark.parametrize("name", ["tokens", "batch"])
def test_a_size_whose_rows_meet_is_asked_for_whatever_it_is_called(body, name):
    with pytest.raises(InputError, match=f"rows affect each other.*--size {name}="):
        import_model(model(body, f"{name}, 8"))


def test_so_is_a_relax_modules():
    with pytest.raises(InputError, match="rows affect each other"):
        import_model(from_onnx(model(ATTENTION)))


def test_with_the_size_it_is_right():
    (expected,) = run_in_onnxruntime(model(ATTENTION), {"x": X})
    compiled = tvm_ext.compile(model(ATTENTION), sizes={"tokens": 6})
    np.testing.assert_allclose(compiled(X), expected, atol=0.02)
    np.testing.assert_allclose(compiled(np.stack([X, X])), [expected, expected], atol=0.02)


@pytest.mark.parametrize(("shape", "sizes"), [("T, 8", {"T": 1}), ("T, 8", {"T": 3}), ("3, 8", {})])
def test_a_longer_input_is_not_cut_up(shape, sizes):
    with pytest.raises(InputError, match="rows affect each other"):
        tvm_ext.compile(model(ATTENTION, shape), sizes=sizes)(X)


@pytest.mark.parametrize(("shape", "sizes"), [("tokens, 8", {}), ("N, 8", {"N": 2}), ("3, 8", {})])
@pytest.mark.parametrize("body", ["y = Unsqueeze(r, first)", "y = Transpose(r)", "y = Softmax(r)"])
def test_outputs_are_joined_along_their_own_batch_axis(shape, sizes, body, tmp_path, cli):
    (expected,) = run_in_onnxruntime(model(body), {"x": X})
    compiled = tvm_ext.compile(model(body, shape), sizes=sizes)
    compiled.save(tmp_path / "net.vta")
    np.save(tmp_path / "x.npy", X)
    assert cli("run", tmp_path / "net.vta", "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy").status == 0
    for found in (compiled(X), np.load(tmp_path / "y.npy")):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_an_input_is_cut_along_its_own_batch_axis():
    source, x = model("y = CumSum(r, zero)", "2, batch, 8"), X.reshape(2, 3, 8)
    np.testing.assert_array_equal(tvm_ext.compile(source)(x), x.cumsum(0))


def test_an_export_that_runs_only_with_one_row_takes_stacked_inputs():
    np.testing.assert_array_equal(tvm_ext.compile(model("y = Reshape(r, one_row)"))(X), X)


def test_dynamic_quantising_does_not_count_as_mixing_rows():
    net = Network(1, 8)
    source = net.quantized(net.dense(net.x, 4), form="dynamic")
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    assert import_model(source).inputs[0].batch_axis == 0
