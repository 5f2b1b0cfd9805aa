import html
import json
import os
import re
import shutil
import subprocess

import pytest

import tvm_ext
from tests.runtime.profiler.examples import two_layers

ODD_NAME = '</script><img src=x onerror="document.title=1"><!-- $data & \u2028é'


def test_the_trace_has_a_slice_for_each_instruction_and_a_flow_for_each_token(tmp_path):
    tvm_ext.profile(two_layers()).save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = [event for event in events if event["ph"] == "X"]
    gemm = slices[5]
    assert (len(slices), gemm["name"], threads[gemm["tid"]]) == (9, "GEMM", "compute")
    assert (gemm["ts"], gemm["dur"], gemm["args"]["source"]) == ((940 + 522) / 100, 1.3, "first/sum")

    def bound_to(flow):
        own = (piece for piece in slices if piece["tid"] == flow["tid"])
        return next(p["args"]["instruction"] for p in own if p["ts"] < flow["ts"] < p["ts"] + p["dur"])

    starts, ends = ({e["id"]: bound_to(e) for e in events if e["ph"] == phase} for phase in "sf")
    assert [(starts[flow], ends[flow]) for flow in starts] == [(2, 5), (6, 7), (7, 8)]


@pytest.fixture
def page(tmp_path):
    recording = two_layers([f"{ODD_NAME}/{ODD_NAME.replace('/', '')}"] * 6 + ["last/y"] * 3)
    tvm_ext.profile(recording).save_html(tmp_path / "profile.html")
    return tmp_path / "profile.html"


def test_the_page_is_self_contained_and_keeps_names_in_its_data(page):
    text = page.read_text("utf-8")
    assert "<img" not in text
    assert not re.search(r"https?:|innerHTML", text)
    data = json.loads(re.search(r'id="data">(.*?)</script>', text)[1])
    assert data["figures"]["layers"][0]["name"] == ODD_NAME


def test_a_browser_draws_the_page_with_names_as_text(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--enable-logging=stderr"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom", page.as_uri()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    assert ":CONSOLE" not in result.stderr
    assert "<b>1,804</b>" in result.stdout
    assert '<circle class="whole"' in result.stdout
    assert f">{html.escape(ODD_NAME, quote=False)}</span>" in result.stdout


def test_a_page_that_cannot_be_written(tmp_path):
    with pytest.raises(tvm_ext.Error, match="cannot write"):
        tvm_ext.profile(two_layers()).save_html(tmp_path / "missing/profile.html")
