"""Running a .vta file in a process that can import nothing but the standard library, NumPy and tvm_ext.

The runtime's own native modules are hidden too. The simulator's stays, in the place of a board.
"""

import subprocess
import sys

import numpy as np

_PROGRAM = """
import sys

class OnlyNumpy:
    def find_spec(self, name, *_):
        is_native = name.startswith("tvm_ext.runtime._")
        if is_native or name.partition(".")[0] not in {*sys.stdlib_module_names, "numpy", "tvm_ext"}:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, OnlyNumpy())
import numpy, tvm_ext
try:
    model = tvm_ext.load(sys.argv[1])
    str(model.report())
    numpy.savez(sys.argv[3], *model.run([dict(numpy.load(sys.argv[2]))] * 2)[1].values())
except tvm_ext.Error as error:
    sys.exit(str(error))
"""


def run_with_only_numpy(path, sample):
    """The outputs, or the error that it printed."""
    given, results = path.with_name("x.npz"), path.with_name("y.npz")
    np.savez(given, **sample)
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM, path, given, results], capture_output=True, text=True
    )
    if done.returncode:
        return done.stderr
    with np.load(results) as arrays:
        return list(arrays.values())
