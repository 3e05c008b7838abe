"""Tensors inside PyTorch's GPU cache, over a STAND-IN driver. None of this is proof on hardware: test_gpu.py is.

The cache is a stand-in too, and in the heavy tests the real one from PyTorch's CUDA wheels.
"""

import json
import re
import subprocess
import sys
import zipfile
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from leakblame.analyze.tables import gpu_failures
from leakblame.capture.format.layout import Outcome
from leakblame.capture.scope import Scope
from leakblame.report import metrics
from support import environments, pages, stand_ins
from support.harness import MIB, ROOT, Report, assert_measures, attached, cli, line_of, python, started, target

OLDEST, NEWEST = "2.1.0", "2.14.1"
HOOKED = re.findall(r"_ZN3c10\w+", (ROOT / "preload/cuda/tensors.c").read_text())
KEPT_AT, HUGE_AT = (line_of("tensors.py", mark) for mark in ("keep", "huge"))


def symbols(library, *options):
    return [
        line.split()[-1] for line in subprocess.check_output(["nm", "-D", *options, library], text=True).splitlines()
    ]


def from_the_wheel(version):
    with environments.building(f"torch-cuda-{version}") as folder:
        if folder:
            options = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.11", "-d", folder]
            subprocess.run([sys.executable, "-m", "pip", "download", "-q", *options, f"torch=={version}"], check=True)
            (path,) = folder.glob("*.whl")
            with zipfile.ZipFile(path) as wheel:
                wanted = "torch/lib/libc10", "torch/include/c10/", "torch/include/torch/headeronly/"
                wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(wanted)])
            path.unlink()
    return environments.CACHE / f"torch-cuda-{version}/torch"


def write_functions_that_do_nothing(path, names):
    path.write_text("\n".join(f"int {name}(void) {{ return 0; }}" for name in names))


def real_cache(version, folder):
    """Over a stand-in for the runtime that the wheel was linked against."""
    torch, source = from_the_wheel(version), target("stand_in_cudart.c")
    imported = [name.split("@") for name in symbols(torch / "lib/libc10_cuda.so", "-u") if name.startswith("cuda")]
    others = [name for name, _ in imported if f" {name}(" not in source.read_text()]
    write_functions_that_do_nothing(folder / "others.c", others)
    # For its message when it runs out, it looks up more by name.
    looked_up = set(
        re.findall(rb"(?<=\0)(?:nvml|cuMem|cuGetError)\w+(?=\0)", (torch / "lib/libc10_cuda.so").read_bytes())
    )
    write_functions_that_do_nothing(folder / "more.c", [name.decode() for name in looked_up])
    for name in ("libcuda.so", "libnvidia-ml.so.1"):
        subprocess.run(["gcc", *stand_ins.SHARED, "more.c", f"-Wl,-soname,{name}", "-o", name], cwd=folder, check=True)
    (folder / "versions").write_text(f"{(runtime := imported[0][1])} {{ global: cuda*; }};")
    linking = f"-Wl,-soname,{runtime},--version-script,versions"
    command = ["gcc", *stand_ins.SHARED, source, "others.c", stand_ins.driver(), linking, "-o", runtime]
    subprocess.run(command, cwd=folder, check=True)
    (folder / "where.cpp").write_text("#include <cuda.h>")
    listed = subprocess.check_output(["nvcc", "-M", folder / "where.cpp"], text=True)
    headers = [torch / "include", re.search(r"(\S+)/cuda\.h", listed)[1]]
    flags = [*(f"-I{path}" for path in headers), f"-D_GLIBCXX_USE_CXX11_ABI={int(version != OLDEST)}", "-std=c++20"]
    libraries = [f"-L{torch}/lib", "-lc10_cuda", "-lc10", f"-Wl,--disable-new-dtags,-rpath,{torch}/lib:{folder}"]
    libraries += ["-Wl,--no-as-needed", "libcuda.so"]
    command = ["g++", *stand_ins.SHARED, *flags, target("real_cache.cpp"), *libraries, "-o", "cache.so"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "cache.so"


@pytest.fixture(
    scope="module", params=["stand-in", *(pytest.param(one, marks=pytest.mark.heavy) for one in (OLDEST, NEWEST))]
)
def cache(request, tmp_path_factory):
    if request.param == "stand-in":
        return stand_ins.torch_cache()
    return real_cache(request.param, tmp_path_factory.mktemp("cache"))


@pytest.fixture
def run(record, cache):
    return lambda name, *options: record(python("tensors.py", cache, name), *options, env=stand_ins.with_driver())


@pytest.mark.needs("g++", "nvcc")
@pytest.mark.heavy
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_the_cuda_wheels_still_import_what_is_hooked(version):
    libraries = from_the_wheel(version) / "lib"
    assert len(HOOKED) == 2 and set(HOOKED) <= set(symbols(libraries / "libc10_cuda.so", "-u"))
    assert set(HOOKED) <= set(symbols(libraries / "libc10.so", "--defined-only"))


def assert_the_leak(report):
    leak = report.one("leak")
    assert (leak["kind"], leak["label"], leak["site"]["line"]) == ("device", "embed", KEPT_AT)
    assert_measures(leak, "bytes_per_request", MIB, 0.1)
    assert len(leak["requests"]) >= 20 and all(int(id.removeprefix("req-")) % 4 == 1 for id in leak["requests"])
    assert leak["held_by"]["path"] == "tensors.KEPT[…]"
    return leak


@pytest.mark.needs("g++", "nvcc")
def test_kept_tensors_get_their_line_requests_holder_and_time_left(run):
    report = run("leak", "--sample", "1M")
    leak, (ledger,) = assert_the_leak(report), report.json["accounting"]["devices"]
    assert leak["facts"]["seconds_left"] * leak["bytes_per_second"] == pytest.approx(3096 * MIB, rel=0.2)
    assert ledger["total_bytes"] == 4096 * MIB and ledger["parts"]["other"] == 0
    assert ledger["parts"]["tensors"] == pytest.approx(1000 * MIB, abs=50 * MIB)
    assert "GPU 0 holds" in cli("report", report.folder).stdout
    assert b'leakblame_gpu_memory_bytes{gpu="a0a0' in metrics.exposition(report.analysis)


@pytest.mark.needs("g++", "nvcc")
def test_threads_with_inputs_of_many_sizes_are_healthy(run):
    report = run("healthy")
    report.assert_healthy()
    assert "of tensors on a GPU" in cli("report", report.folder).stdout


@pytest.mark.needs("g++", "nvcc")
def test_pytorchs_own_profiler_is_still_told(record):
    command = python("tensors.py", stand_ins.torch_cache(), "healthy", "stand_in_told")
    assert record(command, env=stand_ins.with_driver()).done.stdout == f"{1 + 2 * 1200}\n"


@pytest.mark.needs("g++", "nvcc")
def test_under_attach(tmp_path, cache):
    command = python("tensors.py", cache, "on_cue")
    with started(command, stand_ins.with_driver(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with attached(server.pid, tmp_path, "--sample", "1M"):
            print(file=server.stdin, flush=True)
            server.stdout.readline()
    assert_the_leak(Report(tmp_path))


@pytest.mark.needs("g++", "nvcc")
def test_a_leak_that_fills_the_gpu_is_still_a_leak_while_the_server_goes_on(run):
    report = run("full_by_leak")
    limit, leak = report.one("limit"), report.one("leak")
    assert (limit["reason"], limit["kind"], leak["site"]["line"]) == ("leak", "device", KEPT_AT)
    assert limit["facts"]["times"] > 100 and leak["bytes_per_request"] == pytest.approx(20 * MIB, rel=0.1)
    assert "a GPU ran out of memory" in cli("check", report.folder).stdout


@pytest.mark.needs("g++", "nvcc")
def test_the_page_of_a_full_gpu(record, page, tmp_path):
    report = record(python("tensors.py", stand_ins.torch_cache(), "full_by_leak"), env=stand_ins.with_driver())
    pages.assert_agrees_and_fits(page, report.folder, tmp_path / "page.html")
    assert "tensors" in page.inner_text("#gpus")


@pytest.mark.needs("g++", "nvcc")
def test_an_old_failure_neither_hides_the_time_left_nor_fails_a_later_part(record):
    command = python("tensors.py", stand_ins.torch_cache(), "leak_after_one_failure")
    report = record(command, "--sample", "1M", env=stand_ins.with_driver())
    start = datetime.fromtimestamp(report.capture.manifest.started_at).astimezone()
    first, last = (start + timedelta(seconds=one) for one in np.quantile(report.capture.requests["began"], [0, 0.8]))
    going_on = Report(report.folder, scope=Scope(until=last))
    assert going_on.one("limit") and going_on.one("leak")["facts"]["seconds_left"] > 0
    Report(report.folder, scope=Scope(since=first)).assert_none("limit")


@pytest.mark.needs("g++", "nvcc")
@pytest.mark.parametrize(
    ("function", "is_limit"), [("at::native::cudnn_convolution", True), ("at::native::try_plans", False)]
)
def test_only_a_search_for_an_algorithm_excuses_a_failure(record, monkeypatch, function, is_limit):
    with_a_failure = python("tensors.py", stand_ins.torch_cache(), "full_by_too_small")
    capture = record(with_a_failure, env=stand_ins.with_driver()).capture
    frame = SimpleNamespace(language="native", function=function, module="libtorch_cuda.so")
    monkeypatch.setattr(capture.stacks, "path", lambda stack: [frame])
    assert len(gpu_failures.failures(capture))  # its request failed
    capture.requests["outcome"] = Outcome.OK
    assert bool(len(gpu_failures.failures(capture))) == is_limit


@pytest.mark.needs("g++", "nvcc")
@pytest.mark.parametrize("cause", ["request", "fragmentation", "other-process", "too-small"])
def test_the_other_causes_of_a_full_gpu(run, cause):
    report = run(f"full_by_{cause.replace('-', '_')}")
    limit = report.one("limit")
    assert (limit["reason"], limit["requests"], limit["site"]["line"]) == (cause, ["req-301"], HUGE_AT)
    assert ("expandable_segments" in limit["advice"]) == (cause == "fragmentation")
    report.assert_none("leak")


@pytest.mark.needs("g++", "nvcc")
def test_many_requests_at_once_are_not_taken_for_too_small_a_gpu(run):
    limit = run("full_by_concurrency").one("limit")
    assert limit["reason"] == "concurrency" and "Limit how many requests" in limit["advice"]


@pytest.mark.needs("g++", "nvcc")
def test_a_gpus_peaks_and_its_size(run):
    report = run("peaks")
    one, many, load = [peak for peak in report.json["peaks"] if peak["kind"] == "device" and peak["is_notable"]]
    assert (one["cause"], one["requests"][0]["id"], one["requests"][0]["site"]["line"]) == (
        "request",
        "req-301",
        HUGE_AT,
    )
    assert [one["bytes"], many["bytes"], load["bytes"]] == pytest.approx([1304 * MIB, 880 * MIB, 800 * MIB], rel=0.02)
    assert (many["cause"], many["in_flight"], load["cause"], load["phase"]) == ("concurrency", 8, "load", "start-up")
    assert report.json["request_peaks"][0]["max_bytes"] == pytest.approx(904 * MIB, rel=0.02)
    gpu = json.loads(cli("size", report.folder, "--concurrency", 1, "--json").stdout)["pools"][1]
    assert 1304 * MIB < gpu["limit_bytes"] < 3000 * MIB
    assert b'leakblame_peak_headroom_bytes{gpu="a0a0' in metrics.exposition(report.analysis)
