"""Fuzz the loader, the checker, the timing model and the native simulator under ASan and UBSan.

Run as `python -m tests.fuzz`. It needs Linux, GCC, CMake and nanobind, and builds in build/sanitized.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.fuzz.cases import run_case

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "sanitized"
CPU_SECONDS_PER_CASE = 10
MEMORY_MIB = 2048
LARGEST_VECTOR_BYTES = 30_000


def build_sanitized():
    options = ["-DTVM_EXT_SANITIZE=ON", "-DCMAKE_BUILD_TYPE=Debug", f"-DPython_EXECUTABLE={sys.executable}"]
    for command in (["-S", ROOT, "-B", BUILD, *options], ["--build", BUILD, "--target", "_native"]):
        subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)


def sanitizer_environment():
    # Python itself is not instrumented, so both libraries must be in place before it starts.
    libraries = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    limits = f"hard_rss_limit_mb={MEMORY_MIB}:max_allocation_size_mb={MEMORY_MIB}"
    options = f"detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32:{limits}"
    return os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": options}


def work(seeds, vectors_folder):
    """In the sanitized process: print the outcome of each seed on a line."""
    spec = importlib.util.spec_from_file_location("tvm_ext.hw.sim._native", next(BUILD.glob("_native*.so")))
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    files = sorted(vectors_folder.glob("*.npz")) if vectors_folder else []
    vectors = tuple(path for path in files if path.stat().st_size <= LARGEST_VECTOR_BYTES)
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)  # Its signal ends the process.
            try:
                print(run_case(seed, Path(folder), vectors), flush=True)
            except Exception:
                print(f"seed {seed}: {traceback.format_exc()}", file=sys.stderr)
                print("FAILED", flush=True)


def supervise(seeds):
    """Count the outcomes, starting a new worker after any that dies."""
    outcomes = Counter()
    while remaining := seeds[outcomes.total() :]:
        share = ["--worker", f"--first={remaining.start}", f"--count={len(remaining)}"]
        command = [sys.executable, "-m", "tests.fuzz", *sys.argv[1:], *share]
        with subprocess.Popen(
            command, env=sanitizer_environment(), stdout=subprocess.PIPE, text=True
        ) as worker:
            for line in worker.stdout:
                outcomes[line.strip()] += 1
                if outcomes.total() % 2000 == 0:
                    print(summarise(outcomes), file=sys.stderr)
        if worker.returncode:
            seed = seeds.start + outcomes.total()
            print(f"seed {seed}: the worker died with status {worker.returncode}", file=sys.stderr)
            outcomes["FAILED"] += 1
    return outcomes


def summarise(outcomes):
    return f"{outcomes.total():,} cases: " + ", ".join(f"{n:,} {word}" for word, n in outcomes.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--vectors", type=Path, help="a folder of recorded launches to damage too")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    if arguments.worker:
        work(seeds, arguments.vectors)
        return
    build_sanitized()
    outcomes = supervise(seeds)
    print(summarise(outcomes))
    sys.exit(1 if outcomes["FAILED"] else 0)


if __name__ == "__main__":
    main()
