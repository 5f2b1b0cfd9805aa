"""A pretrained ResNet-18, from its float weights to the classes of a photograph."""

import sys

import numpy as np

from tvm_ext import api
from tvm_ext.cli.models import showing_progress
from tvm_ext.cli.outputs import show_predictions
from tvm_ext.errors import InputError, InstallError
from tvm_ext.model.frontends.demo import WEIGHTS, fetch_demo
from tvm_ext.runtime.models import Preprocessing, read_samples, top_k

_CLASSES_SHOWN = 5


def show_network() -> bool:
    """Fetch, quantise, compile and run it. Returns False only if it disagrees with the float network."""
    print(flush=True)
    try:
        demo = fetch_demo()
    except (InputError, InstallError) as reason:
        print(f"Only this single layer ran, and not the whole of ResNet-18: {reason}")
        return True
    from tvm_ext.model.frontends.from_onnx import open_session

    print(f"Compiling ResNet-18, quantised from {len(demo.calibration)} pictures", file=sys.stderr)
    with showing_progress() as progress:
        model = api.compile(
            demo.model,
            "pynq",
            calibration=demo.calibration,
            preprocessing=Preprocessing("imagenet"),
            progress=progress,
        )
    (sample,) = read_samples(demo.picture, model.inputs)
    result, cost = model.measure(sample)
    (scores,), (expected,) = result.values(), open_session(demo.model).run(None, sample)
    agrees = bool(np.argmax(scores) == np.argmax(expected))
    report = model.report().to_dict()
    on_device = sum(layer["placement"] == "device" for layer in report["layers"])
    latency = f"{report['latency_ms']:.1f} ms at {report['clock_mhz']:g} MHz"
    print(f"ResNet-18 with the weights of {WEIGHTS}, on {model.hw.name}")
    print(f"  layers        {on_device} on the device, in {cost.launches} launch")
    print(f"  instructions  {cost.instructions:,}")
    print(f"  memory        {report['device_bytes'] / 2**20:.1f} MiB")
    print(f"  cycles        {cost.cycles:,} (modelled), or {latency}")
    print(f"  simulated in  {cost.seconds * 1e3:.0f} ms (measured on this host)")
    print(f"  best class    {'equal to' if agrees else 'DIFFERENT from'} the float network's in onnxruntime")
    print(f"\n{demo.picture.name} ({demo.credit})")
    show_predictions(top_k(scores, _CLASSES_SHOWN, demo.labels))
    return agrees
