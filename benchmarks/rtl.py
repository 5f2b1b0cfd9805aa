"""Measure the Amaranth core under Verilator, with a 64-bit bus and 20 cycles of memory latency.

Run as `python -m benchmarks.rtl [PART ...]`. Exits with 1 if a result is wrong or a target is missed.
"""

import argparse
import json
import sys
import time
from dataclasses import replace

from benchmarks.reference import reference_folder
from tests.hw.streams import random_launch
from tvm_ext.hw import PRESETS
from tvm_ext.hw.encoding import decode
from tvm_ext.hw.recording import Recording
from tvm_ext.hw.timing import estimate
from tvm_ext.runtime.devices import open_device
from tvm_ext.runtime.replay import replay

AMARANTH = PRESETS["amaranth"]
STALLS = 0.3
RANDOM_STREAMS = 300
TARGET_CYCLES_PER_SECOND = 300_000


def verdict(holds):
    return "ok" if holds else "FAILED"


def modelled_cycles(recording):
    return estimate(decode(recording.instructions, recording.hw.geometry), recording.hw).cycles


def recorded_launches():
    folder = reference_folder() / "vectors"
    for entry in json.loads((folder / "index.json").read_text()):
        # The others store what was only loaded, which needs upstream's C simulator.
        if entry["hardware"] in ("1x16", "4x8") and "store_without_compute" not in entry["differs_on_hls"]:
            recording = Recording.load(folder / entry["file"])
            yield entry, replace(recording, hw=replace(AMARANTH, geometry=recording.hw.geometry))


def vectors():
    """Replay the recorded launches, without and with stalls, beside the Chisel core's cycles."""
    print(f"{'file':30}{'exact':>7}{'stalled':>9}{'cycles':>11}{'Chisel':>9}{'model':>8}")
    holds, cycles, seconds = True, 0, 0.0
    for entry, recording in recorded_launches():
        with open_device("rtl", recording.hw) as device:
            start = time.thread_time()
            plain = replay(recording, device)
            spent = time.thread_time() - start
        with open_device("rtl", recording.hw, stalls=STALLS) as device:
            stalled = replay(recording, device)
        chisel = entry.get("chisel_rtl_cycles")
        holds &= plain.ok and stalled.ok
        if entry["file"].startswith("1x16_resnet18"):
            holds &= plain.cycles <= chisel
            cycles, seconds = cycles + plain.cycles, seconds + spent
        print(
            f"{entry['file']:30}{verdict(plain.ok):>7}{verdict(stalled.ok):>9}{plain.cycles:11,}"
            f"{f'{chisel:,}' if chisel else '':>9}{modelled_cycles(recording) / plain.cycles - 1:+8.1%}",
            flush=True,
        )
    rate = cycles / seconds
    print(f"ResNet-18 layers: {rate:,.0f} cycles a second of CPU time (target {TARGET_CYCLES_PER_SECOND:,})")
    return holds and rate >= TARGET_CYCLES_PER_SECOND


def streams():
    """Compare random legal streams with the simulator, over a spread of latencies and stalls."""
    wrong = 0
    for hw in dict.fromkeys(recording.hw for _, recording in recorded_launches()):
        for seed in range(RANDOM_STREAMS):
            with open_device("rtl", hw, latency=1 + seed % 50, stalls=seed % 4 / 5, seed=seed) as device:
                for problem in replay(random_launch(hw, seed, operations=60), device).problems[:1]:
                    print(f"seed {seed}: {problem}")
                    wrong += 1
        print(f"{hw.name}: {RANDOM_STREAMS} streams, {wrong} wrong so far", flush=True)
    return not wrong


def main():
    parts = {part.__name__: part for part in (vectors, streams)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; by default all")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    results = []
    for name in names:
        print(f"\n{parts[name].__doc__}")
        results.append(parts[name]())
        print(f"{name}: {verdict(results[-1])}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
