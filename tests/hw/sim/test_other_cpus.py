"""Kernels for CPUs that the host may not be, run in emulation."""

import shutil
import subprocess
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[3] / "src" / "native" / "kernels"
COMPARISON = Path(__file__).with_name("compare_kernel.cpp")
# Stands in for the compiler's header, with only the parts of SIMDe that are needed, as it is slow to parse.
EMULATED_INTRINSICS = "#define SIMDE_ENABLE_NATIVE_ALIASES\n" + "".join(
    f"#include <simde/x86/avx512/{part}.h>\n"
    for part in ("setzero", "add", "cast", "dpbusd", "insert", "set1", "sub", "unpackhi", "unpacklo")
)


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_vnni_kernel_is_exact(tmp_path):
    require("g++")
    if not Path("/usr/include/simde/x86/avx512/dpbusd.h").exists():
        pytest.skip("needs SIMDe (libsimde-dev)")
    (tmp_path / "immintrin.h").write_text(EMULATED_INTRINSICS)
    flags = "-std=c++17", "-w", "-DSIMDE_NO_NATIVE", "-DSIMDE_NO_INLINE", f"-I{tmp_path}", f"-I{KERNELS}"
    run("g++", *flags, "-DKERNEL=vnni_kernel", KERNELS / "vnni.cpp", COMPARISON, "-o", tmp_path / "compare")
    run(tmp_path / "compare")


def test_the_portable_kernel_is_vectorised_and_exact_on_aarch64(tmp_path):
    require("aarch64-linux-gnu-g++", "qemu-aarch64")
    compiler, assembly = ("aarch64-linux-gnu-g++", "-std=c++17", f"-I{KERNELS}"), tmp_path / "portable.s"
    run(*compiler, "-O3", "-S", KERNELS / "portable.cpp", "-o", assembly)
    assert "smlal2" in assembly.read_text()  # NEON's widening multiply-add.
    run(*compiler, "-static", "-DKERNEL=portable_kernel", assembly, COMPARISON, "-o", tmp_path / "compare")
    run("qemu-aarch64", tmp_path / "compare")
