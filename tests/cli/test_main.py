import subprocess
import sys
from importlib import metadata

import tvm_ext.cli


def test_version(cli):
    assert cli("--version") == (0, f"tvm-ext {metadata.version('tvm-ext')}\n", "")


def test_output_to_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "tvm_ext", "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert "No space left on device" in done.stderr
    assert done.stderr.count("\n") == 1


def test_ctrl_c_while_starting(cli, monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    monkeypatch.setattr(tvm_ext.cli, "create_app", interrupted)
    assert cli("demo") == (130, "", "")
