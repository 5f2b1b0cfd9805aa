"""Operators without a converter, kept as pieces of ONNX."""

import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tvm_ext
from tests.model.frontends.node_cases import all_cases, outcome
from tests.model.frontends.onnx_models import Net, assert_close, check, converted, run_onnxruntime
from tvm_ext.bridge.llvm import build_relax
from tvm_ext.errors import InputError, InstallError
from tvm_ext.runtime.models.host.pieces import open_piece


def test_a_share_of_the_standard_cases():
    found = Counter(outcome(case, fixed=bool(n % 2)) for n, case in enumerate(all_cases()[::9]))
    assert not found["wrong"]
    assert min(found["list"], found["piece"]) > 0.3 * (found["list"] + found["piece"])
    assert found["list"] + found["piece"] >= 9 * found["refused"]


def test_a_stored_model_needs_onnxruntime_and_no_tvm(tmp_path, monkeypatch):
    net = Net()
    x = net.input(2, 3, 3, dtype="int8")
    real = net.DequantizeLinear(x, 0.01)
    source = net.model(net.Det(real), *net.TopK(net.Relu(real), [2], outputs=2))
    tvm_ext.compile(source).save(tmp_path / "net.vta")
    monkeypatch.setitem(sys.modules, "tvm_ext.model.host", None)
    assert_close(tvm_ext.load(tmp_path / "net.vta")(net.samples[x]), run_onnxruntime(source, net.samples))
    open_piece.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InstallError, match="pip install onnx onnxruntime"):
        tvm_ext.load(tmp_path / "net.vta")


def test_the_imported_module_also_runs_in_tvm():
    net = Net()
    model = net.model(net.Relu(net.Det(net.input(2, 3, 3))))
    function = build_relax(converted(model).module)["main"]
    assert_close(function(*net.samples.values()), run_onnxruntime(model, net.samples))


def test_shapes_that_depend_on_the_data_stay_inside_a_piece():
    net = Net()
    places = net.Cast(net.NonZero(net.Relu(net.input(4, 5))), to=TensorProto.FLOAT)
    imported = check(net, net.Neg(net.ReduceSum(places, [1])))
    assert [it.operator for it in imported.network.nodes] == ["nn.relu", "onnx", "negative"]


def test_a_declared_shape_is_checked_on_each_run():
    net = Net()
    source = net.model(net.NonZero(net.input(sample=np.array([0, 3, 0, 1]))))
    source.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 2
    model = tvm_ext.compile(source)
    assert model(np.array([0, 3, 0, 1])).tolist() == [[1, 3]]
    with pytest.raises(InputError, match=r"gives int64\[1, 1\] .* compiled for int64\[1, 2\]"):
        model(np.array([0, 3, 0, 0]))


def piece_of(node, *constants):
    graph = helper.make_graph([node], "piece", [], [onnx.ValueInfoProto(name="y")], constants)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10
    ).SerializeToString()


def test_a_piece_refers_to_nothing_outside_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.bin").write_bytes(bytes(4))
    outside = numpy_helper.from_array(np.zeros(4, np.uint8), "x")
    assert open_piece(piece_of(helper.make_node("Identity", ["x"], ["y"]), outside))
    onnx.external_data_helper.set_external_data(outside, "weights.bin")
    outside.ClearField("raw_data")
    constant = helper.make_node("Constant", [], ["y"], value=outside)
    branch = helper.make_graph([constant], "branch", [], [onnx.ValueInfoProto(name="y")])
    for piece, reason in [
        (piece_of(helper.make_node("Identity", ["x"], ["y"]), outside), "data from another file"),
        (
            piece_of(helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)),
            "another file",
        ),
        (piece_of(helper.make_node("Mine", [], ["y"], domain="my.library")), "no part of ONNX"),
        (piece_of(helper.make_node("EPContext", [], ["y"], domain="com.microsoft")), "no part of ONNX"),
    ]:
        with pytest.raises(ValueError, match=reason):
            open_piece(piece)
