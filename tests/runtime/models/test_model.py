"""The `Model` class and its file."""

import dataclasses
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
from tvm import relax

import tvm_ext
from tests.fuzz.descriptions import edit
from tests.model.networks import Network
from tests.runtime.models.only_numpy import run_with_only_numpy
from tvm_ext.errors import InputError
from tvm_ext.hw import PRESETS
from tvm_ext.runtime.models.inputs import read_samples
from tvm_ext.runtime.models.storage.description import Description
from tvm_ext.runtime.models.storage.serial import stored_name


def compile_ending_in(operator):
    net = Network(1, 4, 5, 5)
    y = net.node(operator, net.dense(net.node("Flatten", net.conv(net.x, 6)), 9))
    return tvm_ext.compile(
        net.quantized(y, form="qoperator", op_types_to_quantize=["Conv", "Flatten", "Gemm"])
    )


@pytest.fixture(scope="module")
def model():
    return compile_ending_in("Softmax")


@pytest.fixture
def batch():
    return np.random.default_rng(0).normal(size=(3, 4, 5, 5)).astype(np.float32)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "net.vta")
    return tmp_path / "net.vta"


def test_stacked_inputs_give_stacked_outputs(model, batch):
    results = model(batch)
    assert results.shape == (3, 9)
    np.testing.assert_array_equal(results[1:2], model(x=batch[1:2]))
    assert not np.array_equal(results[0], results[1])


def test_devices_share_a_batch(model, batch):
    devices = [tvm_ext.open_device("sim"), tvm_ext.open_device("numpy")]
    results = model.run(read_samples(batch, model.inputs), devices)
    np.testing.assert_array_equal(*model.stack(results).values(), model(batch))


def test_a_wrong_input_is_refused(model, batch):
    with pytest.raises(InputError, match=r"has shape \(3, 4, 5, 4\), but the input 'x' takes \(1, 4, 5, 5\)"):
        model(batch[..., :4])
    with pytest.raises(InputError, match="has no input 'y'"):
        model(y=batch)


def test_the_layers_add_up_to_the_total(model, batch):
    report = model.report().to_dict()
    assert sum(layer.get("cycles", 0) for layer in report["layers"]) == report["cycles"] == model.cycles
    device = tvm_ext.open_device("sim")
    model.run(read_samples(batch, model.inputs), [device])
    assert device.memory().peak_bytes == report["device_bytes"]


def test_a_file_runs_with_only_numpy(model, saved, batch):
    np.testing.assert_array_equal(run_with_only_numpy(saved, {"x": batch[:1]}), [model(batch[:1])])
    assert tvm_ext.load(saved).report().to_dict() == model.report().to_dict()


@pytest.fixture(scope="module")
def model_with_llvm_code():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((1, 4, 5, 5), "float32"))
    weights = relax.const(np.random.default_rng(0).normal(size=(100, 9)), "float32")
    with builder.function("main", [x]):
        builder.emit_func_output(relax.op.atan(relax.op.matmul(relax.op.reshape(x, (1, 100)), weights)))
    calibration = np.random.default_rng(0).normal(size=(8, 4, 5, 5)).astype(np.float32)
    return tvm_ext.compile(builder.get(), calibration=calibration, accept_loss=True)


def test_threads_share_host_code(model_with_llvm_code, batch):
    model = model_with_llvm_code
    devices = [tvm_ext.open_device("sim") for _ in range(4)]
    results = model.run(read_samples(batch, model.inputs) * 100, devices)
    np.testing.assert_array_equal(*model.stack(results).values(), np.tile(model(batch), (100, 1)))


def test_host_code_for_tvm_survives_and_says_when_tvm_is_missing(model_with_llvm_code, tmp_path, batch):
    model = model_with_llvm_code
    assert str(model.report()).endswith("needs TVM, for atan")
    model.save(tmp_path / "net.vta")
    np.testing.assert_array_equal(tvm_ext.load(tmp_path / "net.vta")(batch), model(batch))
    complaint = run_with_only_numpy(tmp_path / "net.vta", {"x": batch[:1]})
    assert "has host operators that need TVM" in complaint
    assert complaint.count("\n") == 1


def test_profiling_builds_no_host_code(model_with_llvm_code, tmp_path, cli, monkeypatch):
    model_with_llvm_code.save(tmp_path / "net.vta")
    monkeypatch.setitem(sys.modules, "tvm_ext.model.host", None)
    outcome = cli("profile", tmp_path / "net.vta")
    assert outcome.status == 0
    assert f"{model_with_llvm_code.cycles:,}" in outcome.out


@pytest.mark.parametrize("hw", ["chisel", PRESETS["pynq"].with_geometry(block=32)])
def test_other_hardware_is_refused(saved, hw):
    with pytest.raises(InputError, match=r"was compiled for pynq 1x16.*, not for .*Compile it again"):
        tvm_ext.load(saved, hw)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "is not a .vta file"),
        (lambda content: b"PK\x03\x04" + content, "is not a .vta file"),
        (lambda content: content[:20], "is cut short at 20 bytes"),
        (lambda content: content[:-1], "is cut short: it has"),
        (lambda content: content + b"\n", "is damaged: it has"),
        (
            lambda content: content[:8] + b"\x63" + content[9:],
            "format version 99, and this tvm_ext reads 1 to",
        ),
        (
            lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
            "checksum does not match",
        ),
    ],
)
def test_a_damaged_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(InputError, match=message):
        tvm_ext.load(saved)


def test_a_vast_stride_on_an_axis_of_one_is_refused(saved):
    def add_a_gather(description):
        tensor = description["tensors"][description["inputs"][0]["tensor"]]
        gather = {"type": "Gather", "shape": [1, 4, 5, 5], "strides": [10**30, 25, 5, 1], "offset": 0}
        tensor["layout"].insert(0, gather)

    edit(saved, add_a_gather)
    with pytest.raises(InputError, match="does not fit it"):
        tvm_ext.load(saved)


@pytest.mark.parametrize("change", [{"offset": -256}, {"offset": (1 << 63) - 1}, {"shape": [-1]}])
def test_an_array_outside_the_data_is_refused(saved, change):
    edit(saved, lambda it: next(tensor["data"] for tensor in it["tensors"] if tensor["data"]).update(change))
    with pytest.raises(InputError, match="lies outside the file's data"):
        tvm_ext.load(saved)


def test_an_unsafe_stream_is_refused(saved):
    def shrink_the_workspace(description):
        for tensor in description["tensors"]:
            if tensor["role"] == "constant":
                tensor.update(role="workspace", data=None, shape=[1], layout=[], size_bytes=4)

    edit(saved, shrink_the_workspace)
    with pytest.raises(tvm_ext.Error, match="is not safe on pynq"):
        tvm_ext.load(saved)


def records_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
        yield from (record for it in typing.get_type_hints(hint).values() for record in records_in(it))
    else:
        yield from (record for it in typing.get_args(hint) for record in records_in(it))


def test_the_format_is_as_documented():
    """A record that changes needs a new format version."""
    page = (Path(__file__).parents[3] / "docs" / "formats" / "vta.md").read_text()
    for record in records_in(Description):
        fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(record))
        assert f"| `{stored_name(record)}` | {fields} |".replace("  ", " ") in page
