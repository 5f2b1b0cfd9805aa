from importlib import metadata


def test_version(cli):
    assert cli("--version") == (0, f"tvm-ext {metadata.version('tvm-ext')}\n", "")
