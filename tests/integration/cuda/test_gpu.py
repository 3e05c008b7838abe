"""On a real GPU, with nvcc, PyTorch, CuPy and JAX installed: `tests/run -m gpu`."""

import subprocess

import pytest
from support.harness import MIB, Report, assert_measures, attached, build, line_of, python, started

pytestmark = pytest.mark.gpu


def assert_planted(report, kind, each, requests):
    leak = report.one("leak", kind=kind)
    assert (leak["label"], leak["bytes"]) == ("embed", pytest.approx(requests / 4 * each, rel=0.01))
    assert leak["requests"] and all(int(id.removeprefix("req-")) % 4 == 0 for id in leak["requests"])


@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_cuda_c(record, runtime):
    report = record([build("requests.cu", f"--cudart={runtime}")])
    assert_planted(report, "pinned", MIB, 200)
    assert_planted(report, "device", 2 * MIB, 200)


@pytest.fixture
def run(record):
    return lambda name, *options, **env: record(python("gpu_frameworks.py", name), *options, env=env)


def assert_tensors_leak(report):
    leak = report.one("leak", kind="device")
    assert (leak["label"], leak["site"]["line"]) == ("embed", line_of("gpu_frameworks.py", "tensor"))
    assert leak["requests"] and all(int(id.removeprefix("req-")) % 4 == 0 for id in leak["requests"])
    assert leak["held_by"]["path"] == "gpu_frameworks.KEPT[…]"
    assert_measures(leak, "bytes_per_request", MIB / 4, 0.1)
    return leak


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("torch", ""),
        ("torch", "expandable_segments:True"),
        ("torch", "backend:cudaMallocAsync"),
        ("compiled", ""),
        ("graph", ""),
    ],
)
def test_tensors(run, name, setting):
    report = run(name, "--sample", "256K", PYTORCH_CUDA_ALLOC_CONF=setting)
    assert assert_tensors_leak(report)["facts"]["seconds_left"] > 0
    (ledger,) = report.json["accounting"]["devices"]
    assert ledger["parts"]["tensors"] >= 200 * MIB and ledger["parts"]["unexplained"] is not None


def test_tensors_under_attach(tmp_path):
    with started(python("gpu_frameworks.py", "on_cue"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with attached(server.pid, tmp_path):
            print(file=server.stdin, flush=True)
            server.stdout.readline()
    assert_tensors_leak(Report(tmp_path))


def test_threads_with_inputs_of_many_shapes_do_not_leak(run):
    run("healthy").assert_none("leak", "limit")


def test_cupy_without_its_pool(run):
    assert_planted(run("cupy_without_pool"), "device", MIB, 1000)


@pytest.mark.parametrize(
    ("name", "kind"), [("cupy", "device"), ("jax", "device"), ("cupy_pinned", "pinned"), ("torch_pinned", "pinned")]
)
def test_other_pools(run, name, kind):
    leak = run(name).one("leak", kind=kind)
    assert (leak["label"], leak["bytes_per_request"]) == ("embed", pytest.approx(MIB / 4, rel=0.1))
    assert all(int(id.removeprefix("req-")) % 4 == 0 for id in leak["requests"])


@pytest.mark.parametrize("cause", ["leak", "request"])
def test_out_of_memory(run, cause):
    limit = run(f"full_by_{cause}").one("limit", kind="device")
    assert (limit["reason"], limit["site"]["line"]) == (cause, line_of("gpu_frameworks.py", "tensor"))


def test_a_peak_of_tensors(run):
    peak = next(one for one in run("spike").json["peaks"] if one["kind"] == "device" and one["phase"] == "serving")
    assert (peak["cause"], peak["requests"][0]["id"]) == ("request", "req-500")
    assert peak["requests"][0]["bytes"] == pytest.approx(1024 * MIB, rel=0.1)


def test_events_that_pile_up(run):
    assert run("events").one("undecided", reason="cuda-events")["site"]["file"].endswith("gpu_frameworks.py")


def test_pytorchs_profiler_still_records_kernels(run):
    assert int(run("profiler").done.stdout) > 0
