"""Where the benchmarks find recorded vectors, baselines and networks."""

import os
import sys
from pathlib import Path


def reference_folder() -> Path:
    """The folder, or a clean exit that says why the benchmark is skipped."""
    folder = Path(os.environ.get("TVM_EXT_REFERENCE", Path(__file__).parents[2] / "shared"))
    if not (folder / "vectors").is_dir():
        print(f"skipped: no reference material in {folder}; set TVM_EXT_REFERENCE")
        sys.exit(0)
    return folder
