import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from tests.hw.streams import random_launch
from tvm_ext.errors import InputError
from tvm_ext.hw.recording import Recording, Segment


@pytest.fixture(scope="module")
def recording():
    return random_launch("chisel", 0, operations=3)


@pytest.fixture
def arrays(recording, tmp_path):
    recording.save(tmp_path / "launch.npz")
    with np.load(tmp_path / "launch.npz", allow_pickle=False) as file:
        return dict(file)


def load(tmp_path, arrays):
    np.savez(tmp_path / "edited.npz", **{name: value for name, value in arrays.items() if value is not None})
    return Recording.load(tmp_path / "edited.npz")


def contents(recording):
    segments = [
        [(address, data.tobytes()) for address, data in s] for s in (recording.before, recording.after)
    ]
    return recording.hw, recording.instructions.tobytes(), segments, recording.meta, tuple(recording.sources)


def test_round_trip(recording, tmp_path):
    named = replace(recording, meta={"name": "é"}, sources=["conv/pad"] * len(recording.instructions))
    named.save(tmp_path / "no_suffix")
    assert contents(Recording.load(tmp_path / "no_suffix")) == contents(named)


def test_plain_numpy_reads_what_is_saved(recording, arrays):
    assert json.loads(str(arrays["meta"])) == {"format_version": 1}
    assert json.loads(str(arrays["config"]))["TARGET"] == "tsim"
    assert arrays["before_addr"].dtype == arrays["after_size"].dtype == np.uint64
    assert arrays["before_data"].tobytes() == b"".join(data.tobytes() for _, data in recording.before)


def test_files_from_other_writers_load(recording, arrays, tmp_path):
    arrays |= {
        "meta": None,
        "config": str(arrays["config"]).replace("\n", "\r\n").encode("utf-8-sig"),
        "insns": np.asfortranarray(arrays["insns"]),
        "before_addr": arrays["before_addr"].astype(">i4"),
        "notes": "ignored",
    }
    assert contents(load(tmp_path, arrays)) == contents(recording)
    assert load(tmp_path, arrays | {"after_addr": [], "after_size": [], "after_data": []}).after == ()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("insns", lambda old: None, "it lacks insns"),
        ("insns", lambda old: old[:, :8], r"not uint8 of shape \(N, 16\)"),
        ("insns", lambda old: old[:0], "with N > 0"),
        ("config", lambda old: np.array([{}]), "pickled Python objects"),
        ("config", lambda old: 4, "config is not one string"),
        ("config", lambda old: '{"LOG_BLOCK": 9}', "in its config, "),
        ("before_addr", lambda old: old[1:], "before_addr has 5 entries and before_size has 6"),
        ("before_addr", lambda old: old * 0, "segments at 0x0 and 0x0 overlap"),
        ("before_addr", lambda old: old + 2**63, "outside the lowest 4 GiB"),
        ("before_size", lambda old: old + 2**63, "before_size adds up to"),
        ("before_size", lambda old: -old.astype(int), "not a flat array of whole numbers"),
        ("before_data", lambda old: old.astype(np.int16), "not a flat uint8 array"),
        ("after_addr", lambda old: old + 1, "is not a before segment"),
        ("meta", lambda old: "[", "meta is not a JSON object"),
        ("meta", lambda old: '{"format_version": 2}', "format version 2 .* upgrade tvm-ext"),
        ("meta", lambda old: '{"sources": ["a"]}', "1 sources for"),
    ],
)
def test_inconsistent_files_are_refused(arrays, tmp_path, name, change, message):
    with pytest.raises(InputError, match=rf"edited\.npz as a recorded launch: .*{message}"):
        load(tmp_path, arrays | {name: change(arrays[name])})


@pytest.mark.parametrize(
    ("shape", "data_bytes", "method", "message"),
    [
        ((1 << 40, 16), 16, zipfile.ZIP_STORED, "claims the shape"),
        ((1 << 22, 9), 9 << 22, zipfile.ZIP_DEFLATED, "the limit is 33,554,432"),
        ((1, 16), 16, zipfile.ZIP_BZIP2, "a method that NumPy does not write"),
    ],
)
def test_bombs_are_refused_unopened(tmp_path, shape, data_bytes, method, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", method, compresslevel=1) as archive:
        archive.writestr("insns.npy", header.getvalue() + bytes(data_bytes))
    with pytest.raises(InputError, match=message):
        Recording.load(tmp_path / "bomb.npz")


def test_what_is_not_an_archive(arrays, tmp_path):
    (tmp_path / "cut.npz").write_bytes((tmp_path / "launch.npz").read_bytes()[:-30])
    for name, message in [
        ("cut.npz", "damaged"),
        ("absent.npz", "No such file"),
        (".", "not an ordinary file"),
    ]:
        with pytest.raises(InputError, match=message):
            Recording.load(tmp_path / name)


def test_a_launch_over_the_limit_leaves_the_earlier_file(recording, tmp_path):
    (tmp_path / "launch.npz").write_text("earlier")
    many = [Segment(16 * n, np.zeros(0, np.uint8)) for n in range(65537)]
    with pytest.raises(InputError, match=r"before_addr takes .* the format's limit"):
        replace(recording, before=many, after=[]).save(tmp_path / "launch.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
