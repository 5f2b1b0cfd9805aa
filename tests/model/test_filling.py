"""Filled lanes, against onnxruntime and against the bytes of plain layers."""

import os
import random

import numpy as np
import pytest

from tests.model.networks import FORMS, Network, compile_and_verify
from tests.model.random_networks import random_convolution
from tests.schedule.recognise.operators import HARDWARE
from tests.tuning.examples import write
from tests.tuning.test_models import stored
from tvm_ext.model import compiler, filling
from tvm_ext.model.compiler import Compilation
from tvm_ext.model.placement.alternatives import Route
from tvm_ext.model.placement.recorded import choices_of_routes, network_key
from tvm_ext.numerics.requantising import refilling

CASES = int(os.environ.get("TVM_EXT_CASES", 8))


def notes(report):
    """What each layer's scheme says of its result's lanes."""
    return [it["scheme"].split(", ")[1:] for it in report["layers"] if it["placement"] == "device"]


def pruned_conv(net, x, outputs, read, kernel=1):
    """A convolution that gives a weight only to the channels in `read`."""
    inputs = net.inferred_shape(x)[1]
    scale = np.isin(np.arange(inputs), read).reshape(-1, 1, 1) / np.sqrt(len(read)) / kernel
    weights = net.random(outputs, inputs, kernel, kernel, scale=scale)
    return net.node("Conv", x, weights, net.random(outputs), pads=[kernel // 2] * 4)


def separable(channels, width=64):
    net = Network(1, 3, 24, width)
    return net, net.relu(net.conv(net.relu(net.conv(net.x, channels)), channels, group=channels))


def test_pairs_of_pixels_fill_a_ragged_block_and_are_faster(monkeypatch):
    net, x = separable(24)
    source, sample = net.quantized(net.conv(x, 16, 1)), net.sample()
    report = compile_and_verify(source, sample)
    assert notes(report) == [["2 pixels a vector"], ["2 pixels a vector"], []]

    monkeypatch.setattr(compiler, "fill_lanes", lambda network, *_: network)
    plain = compile_and_verify(source, sample)
    assert report["cycles"] < 0.85 * plain["cycles"]
    assert [report[it] for it in ("macs", "bound_cycles")] == [plain[it] for it in ("macs", "bound_cycles")]


@pytest.mark.parametrize("hw", ["pynq", "amaranth-plus"])
def test_channels_with_no_weight_are_not_computed(hw):
    net, x = separable(48, width=63)
    source = net.quantized(pruned_conv(net, x, 16, read=range(1, 48, 3), kernel=3))
    assert notes(compile_and_verify(source, net.sample(), hw)) == [["16 of 48 channels"]] * 2 + [[]]


def test_padding_is_never_read_from_the_spare_half_of_a_pair():
    net, x = separable(8, width=63)
    assert notes(compile_and_verify(net.quantized(net.conv(x, 16, 1)), net.sample())) == [[]] * 3


@pytest.mark.parametrize("reader", ["output", "convolution"])
def test_a_tensor_that_something_else_reads_stays_plain(reader):
    net, x = separable(8)
    source = net.quantized(net.conv(x, 16, 1), x if reader == "output" else net.conv(x, 16, 1))
    assert not any(notes(compile_and_verify(source, net.sample())))


def test_two_branches_may_end_in_one_layer():
    net = Network(1, 3, 32, 32)
    y = net.node("Add", *(net.conv(net.relu(net.conv(net.x, 4)), 16, 1) for _ in range(2)))
    samples = [net.sample() for _ in range(4)]
    assert any(notes(compile_and_verify(net.returning(y), samples[0], calibration=samples)))


def test_verify_sees_a_fault_in_a_filled_layer_that_the_outputs_hide(monkeypatch):
    net, x = separable(8, width=32)
    y = net.conv(x, 16, 1)
    compilation, sample = Compilation(net.quantized(net.node("GlobalAveragePool", y))), net.sample()
    spread = refilling._spread_weights
    monkeypatch.setattr(refilling, "_spread_weights", lambda *arguments: spread(*arguments)[:, :, ::-1])
    verification = compilation.verify([sample], compilation.build().run([sample]))
    assert [it.tensor.startswith(y) for it in verification.differences if it.strays] == [True]


def test_verify_follows_each_choice_for_a_filled_layer(tmp_path, monkeypatch):
    net = Network(1, 3, 24, 32)
    x = net.conv(net.x, 16, 1)
    y = net.node("Add", x, net.conv(net.relu(net.conv(net.x, 8)), 16, 1))
    compilation, sample = Compilation(net.quantized(y)), net.sample()
    alternatives, outputs = compilation.alternatives(), set()
    assert any(notes(compilation.build().report().to_dict()))
    monkeypatch.setattr("tvm_ext.schedule.database.measured_on", lambda device: "board")
    for layer, ways in list(alternatives.ways.items())[-2:]:
        for number, way in enumerate(ways):
            route = Route(number, tuple(alternatives.scheduler(it.key).space[0] for it in way))
            choices, database = choices_of_routes(alternatives.defaults | {layer: route}), tmp_path / "db"
            write(database, [stored(compilation, network_key(alternatives), choices, "board")])
            results = compilation.build(database=database).run([sample])
            assert compilation.verify([sample], results, database=database).ok
            outputs.add(results[0][y].tobytes())
    assert len(outputs) > 2


def random_run(rng, net, x, is_last):
    def conv(x, outputs, group=1):
        return random_convolution(rng, net, x, outputs, group, strides=(1, 1, 1, 2, 3))

    channels = rng.choice((2, 3, 8, 12, 17, 24, 40))
    x = net.relu(conv(x, channels))
    for _ in range(rng.choice((0, 1, 1, 2))):
        x = conv(x, channels, group=channels)
    if not is_last:
        return x
    read = rng.sample(range(channels), rng.randint(1, channels))
    y = pruned_conv(net, x, 8, read, kernel=rng.choice((1, 1, 3)))
    return net.node("Add", y, net.add_input("other", net.inferred_shape(y))) if rng.random() < 0.3 else y


@pytest.mark.parametrize("seed", range(CASES))
def test_any_filling_that_is_allowed_keeps_the_bytes(seed, monkeypatch):
    rng = random.Random(seed)
    net = Network(
        rng.choice((1, 1, 2)), rng.choice((1, 3, 20)), rng.randint(1, 9), rng.choice((1, 2, 7, 8, 12, 24))
    )
    x = random_run(rng, net, net.x, is_last=False) if rng.random() < 0.4 else net.x
    y, samples = random_run(rng, net, x, is_last=True), [net.sample() for _ in range(4)]
    if rng.random() < 0.3:
        source, options = net.returning(y), {"calibration": samples, "accept_loss": True}
    else:
        source, options = net.quantized(y, form=rng.choice(list(FORMS))), {}

    # Take any choice, and not only one that pays.
    monkeypatch.setattr(filling, "_LEAST_GAIN", -np.inf)
    monkeypatch.setattr(filling._Filler, "_rough_cycles", lambda *_: rng.uniform(1, 2))
    monkeypatch.setattr(filling._Filler, "_cycles", lambda *_: 1)
    compilation = Compilation(source, rng.choice([*HARDWARE, "amaranth-plus"]), **options)
    (filled,) = compilation.build().run(samples[:1])
    assert compilation.verify(samples[:1], [filled]).ok

    monkeypatch.setattr(compiler, "fill_lanes", lambda network, *_: network)
    assert np.array_equal(filled[y], compilation.build().run(samples[:1])[0][y])
