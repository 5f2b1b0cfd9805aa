"""Files that earlier releases wrote must open whole. Add a folder for each new version; change none.

They are this project's own output for a small random network. A later release could not write them again.
"""

from pathlib import Path

import numpy as np
import pytest

import tvm_ext

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("version*")), ids=lambda folder: folder.name
)


def test_a_model_with_host_code_of_both_kinds(folder):
    with np.load(folder / "classifier_results.npz") as results:
        np.testing.assert_allclose(tvm_ext.load(folder / "classifier.vta")(results["x"]), results["y"], 1e-5)


def test_a_captured_launch(folder, cli):
    assert cli("replay", folder / "launch.npz").status == 0
    assert cli("check", folder / "launch.npz").status == 0
