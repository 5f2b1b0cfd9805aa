"""Untuned cycles of the baseline's layers on `pynq`, beside upstream's tuned cycles and the bound.

Each kernel passes the checker and is compared with the same function on LLVM.
"""

import json
import sys
import time
from collections import Counter, defaultdict

import tvm_ext
from benchmarks.operators import layer
from benchmarks.reference import reference_folder
from tests.oracle import assert_matches, on_llvm, random_arguments

TARGETS = {"resnet18": 8_300_000, "resnet50": 10_600_000, "mobilenet_g": 2_050_000, "dcgan": 3_550_000}
SLOWEST_RATIO = 1.02


def measure(entry):
    """The modelled cycles, and the CPU seconds to build."""
    func, start = layer(entry), time.process_time()
    kernel = tvm_ext.build(func, "pynq")
    seconds = time.process_time() - start
    arguments = random_arguments(func, wide=64)
    assert_matches(kernel, arguments, on_llvm(func, arguments), orders=["load-store-compute"])
    return kernel.cycles, seconds


def main(names):
    entries = json.loads((reference_folder() / "baseline" / "index.json").read_text())
    entries = [e for e in entries if e["hardware"] == "1x16" and any(name in e["name"] for name in names)]
    totals, ratios, build_seconds = defaultdict(Counter), [], []
    print(f"{'layer (modelled cycles)':24}{'ours':>11}{'upstream':>11}{'ratio':>7}{'bound':>11}{'ratio':>7}")
    for entry in entries:
        cycles, seconds = measure(entry)
        upstream, bound = entry["upstream_cycles"], entry["bound_cycles"]
        print(
            f"{entry['name']:24}{cycles:11,}{upstream:11,}{cycles / upstream:7.3f}"
            f"{bound:11,}{cycles / bound:7.3f}"
        )
        figures = {"ours": cycles, "upstream": upstream, "bound": bound}
        totals[entry["network"]].update({name: value * entry["uses"] for name, value in figures.items()})
        ratios.append(cycles / upstream)
        build_seconds.append(seconds)
    print(f"\n{'network':24}{'ours':>11}{'target':>11}{'upstream':>11}{'bound':>11}")
    for network, target in TARGETS.items():
        if total := totals.get(network):
            print(f"{network:24}{total['ours']:11,}{target:11,}{total['upstream']:11,}{total['bound']:11,}")
    print(f"\nworst layer against upstream: {max(ratios):.3f} (target {SLOWEST_RATIO})")
    print(f"slowest build on this host: {max(build_seconds[1:] or build_seconds):.2f} s (target 1 s)")


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
