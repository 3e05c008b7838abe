"""CUDA recording against STAND-IN libraries. None of this is proof on hardware: test_gpu.py is."""

import os
import subprocess
import sys

import pytest
from leakblame.capture.format.layout import Kind
from support import stand_ins
from support.harness import KIB, MIB, Report, attached, build, functions, line_of, python, started
from support.stand_ins import SHARED

PINNING = {"cuMemHostAlloc", "cuMemAllocHost", "cuMemHostRegister"}
TAKING = {
    "cuMemAlloc",
    "cuMemAllocManaged",
    "cuMemAllocPitch",
    "cuMemAllocAsync",
    "cuMemAllocFromPoolAsync",
    "cuMemCreate",
}
FREEING = {"cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuMemHostUnregister", "cuDevicePrimaryCtxReset"}


@pytest.fixture(scope="module")
def driver():
    return stand_ins.driver()


@pytest.fixture
def env(driver):
    return {"LD_LIBRARY_PATH": driver.parent}


def ctypes_program(*arguments):
    return python("through_ctypes.py", *arguments)


def cuda_rows(report):
    rows = report.capture.rows
    return rows[(rows["kind"] == Kind.PINNED) | (rows["kind"] == Kind.DEVICE)]


@pytest.mark.parametrize("route", ["linked", "local", "dlsym", "first", "second", "nested", "per-thread"])
def test_every_call_is_counted_once_by_every_route(record, driver, env, route):
    if route == "local":
        library = build("routes.c", *SHARED, driver)
        words = "(ctypes.c_char_p * 3)(b'', b'linked', b'free')"
        command = [
            sys.executable,
            "-c",
            f"import ctypes, sys; ctypes.CDLL('{library}').main(1 + len(sys.argv), {words})",
        ]
    else:
        command = [build("routes.c", driver), route]
    report = record(command, env=env)
    table = report.open().allocations
    table = table[table["label"].notna() & (table["size"] >= 64 * KIB)]
    found = table.groupby(["label", "kind"], observed=True)["bytes"].sum().to_dict()
    assert found == {(name, "pinned" if name in PINNING else "device"): 40 * 64 * KIB for name in PINNING | TAKING}
    assert (cuda_rows(report)["device"] == 1).sum() == 40  # cuMemCreate names its own
    freed = cuda_rows(record([*command, "free"], env=env))
    assert (freed["died"] < float("inf")).all()


def test_a_pinned_leak_through_ctypes(record, env):
    leak = record(ctypes_program("requests"), env=env).one("leak")
    assert (leak["kind"], leak["label"], leak["bytes"]) == ("pinned", "embed", 50 * MIB)
    assert leak["site"]["line"] == line_of("through_ctypes.py", "take")
    assert set(leak["requests"]) == {f"req-{number}" for number in range(0, 200, 4)}
    record(ctypes_program("requests", "healthy"), env=env).assert_healthy()


def test_pinned_and_device_blocks_reach_their_python_owner(record, env):
    leaks = record(ctypes_program("kept"), env=env).all("leak")
    assert {one["kind"]: one["held_by"]["path"] for one in leaks} == {
        "pinned": "through_ctypes.PINNED[…]",
        "device": "through_ctypes.ON_DEVICE[…]",
    }


def test_a_runtime_and_the_driver_below_it_count_once(record, env):
    report = record(ctypes_program("runtime", build("stand_in_runtime.c", *SHARED)), env=env)
    assert cuda_rows(report)["size"].tolist() == [MIB]


@pytest.mark.parametrize(
    ("call", "left"),
    [
        ("cuCtxDestroy_v2", [1000, 2000]),
        ("cuDevicePrimaryCtxReset_v2", [2000, 3000, 4000]),
        ("cuDevicePrimaryCtxRelease_v2", [1000, 2000, 3000, 4000]),
    ],
)
def test_the_end_of_a_context_frees_what_it_owned(record, env, call, left):
    rows = cuda_rows(record(ctypes_program("contexts", call), env=env))
    assert sorted(rows["size"][rows["died"] == float("inf")]) == left


def test_a_failed_allocation_has_its_size_and_stack(record, env):
    (failed,) = record(ctypes_program("too_much"), env=env).json["failed_allocations"]
    assert (failed["kind"], failed["bytes"], failed["cuda_error"]) == ("device", 1 << 41, 2)
    assert "too_much" in functions(failed)


def test_a_call_that_the_driver_refuses_changes_nothing_and_keeps_its_error(record, env):
    report = record(ctypes_program("refused"), env=env)
    rows = cuda_rows(report)
    assert rows["size"][rows["died"] == float("inf")].tolist() == [1000]
    assert [one["cuda_error"] for one in report.json["failed_allocations"]] == [712]
    report.assert_none("limit")


def test_a_failure_is_a_verdict_unless_the_next_try_succeeds(record, env):
    assert "too_much" in functions(record(ctypes_program("too_much"), env=env).one("limit", reason="too-small"))
    record(ctypes_program("retried"), env=env).assert_none("limit")


def test_memory_lasts_while_it_has_a_handle_or_a_mapping(record, env):
    rows = cuda_rows(record(ctypes_program("handles"), env=env))
    assert sorted(rows["size"][rows["died"] == float("inf")]) == [1000, 2000]


@pytest.mark.parametrize("what", ["streams", "events", "graphs"])
def test_objects_that_pile_up_are_named_with_their_line(record, env, what):
    report = record(ctypes_program("objects", what), env=env)
    (pile,) = [one for one in report.all("undecided") if one["reason"].startswith("cuda-")]
    assert (pile["reason"], pile["site"]["line"]) == (f"cuda-{what}", line_of("through_ctypes.py", "object"))
    assert pile["facts"]["last_count"] == pytest.approx(1500, rel=0.25)


def test_the_steps_of_a_pinned_pool_name_no_request(record, env):
    pool = build("stand_in_runtime.c", *SHARED, "-DcudaHostAlloc=pin", name="libtorch_cuda.so")
    leak = record(ctypes_program("pinned_pool", pool), env=env).one("leak", kind="pinned")
    assert (leak["bytes"], leak["requests"], leak["attribution"]) == (200 * MIB, [], "inferred")


@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_other_pools_are_read_by_their_own_figures(record, env, library):
    leaky, healthy = (record(python("other_pools.py", library, way), env=env) for way in ("leak", "healthy"))
    leak = leaky.one("leak")
    assert (leak["kind"], leak["label"], leak["bytes_per_request"]) == (
        "device",
        "generate",
        pytest.approx(MIB, rel=0.05),
    )
    healthy.assert_healthy()
    parts = healthy.json["accounting"]["devices"][0]["parts"]
    assert (parts["tensors"], parts["cached"], parts["other"]) == (100 * MIB, 924 * MIB, 0) and not healthy.warns(
        "adapter"
    )


@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_nvccs_real_runtime_is_handed_our_wrappers(record, env, runtime):
    program = build("requests.cu", f"--cudart={runtime}")
    report = record([program], env=env)
    handed = {tuple(line.split(" ")) for line in report.done.stdout.splitlines()}
    for name in (PINNING | TAKING | FREEING) - {"cuMemAllocHost", "cuMemCreate"}:  # it never asks for those two
        assert {owner for called, owner in handed if called == name} == {"libleakblame.so"}, name
    assert ("cuLaunchKernel", "libcuda.so.1") in handed
    if runtime == "shared":
        (failed,) = [one for one in report.json["failed_allocations"] if one["kind"] == "pinned"]
        assert (failed["bytes"], failed["times"]) == (MIB, 200)
        assert failed["stack"][-1]["line"] == line_of("requests.cu", "pinned")
    report.assert_healthy()


@pytest.mark.parametrize(
    ("nvml_says", "amount", "scope"),
    [
        ("{pid} 700000000", 700_000_000, "processes"),
        ("1 700000000", 3 << 30, "devices"),
        ("{pid} -1", 3 << 30, "devices"),
    ],
    ids=["our PID", "the host's PID", "no figure"],
)
def test_recorded_memory_stands_beside_nvmls_figure(record, driver, tmp_path, nvml_says, amount, scope):
    nvml = stand_ins.nvml()
    env = {"LD_LIBRARY_PATH": f"{driver.parent}:{nvml.parent}", "STAND_IN_NVML": tmp_path / "nvml"}
    report = record(ctypes_program("hold", nvml_says), env=env)
    assert report.json["accounting"]["gpu"] == [{"recorded_bytes": 5 * MIB, "nvml_bytes": amount, "nvml_scope": scope}]
    (ledger,) = report.json["accounting"]["devices"]
    assert (ledger["uuid"], ledger["parts"]["other"], sum(filter(None, ledger["parts"].values()))) == (
        "a0" * 16,
        5 * MIB,
        3 << 30,
    )
    known = (700_000_000 - 5 * MIB, (3 << 30) - 700_000_000) if scope == "processes" else (None, None)
    assert (ledger["parts"]["context"], ledger["parts"]["other_processes"]) == known


def test_without_cuda_nothing_is_said_of_it(healthy):
    assert (healthy.json["accounting"]["gpu"], healthy.json["warnings"], healthy.done.stderr) == ([], [], "")


@pytest.mark.needs("uvicorn")
def test_pytorchs_cache_is_retention_and_kept_tensors_a_leak(record):
    leaky, cached, healthy = (record(python("stand_in_torch/serve.py", way)) for way in ("leak", "cache", "healthy"))
    leak = leaky.one("leak")
    assert (leak["kind"], leak["label"]) == ("device", "generate")
    assert leak["bytes_per_request"] == pytest.approx(MIB, rel=0.05)
    leaky.assert_none("retention")
    assert cached.one("retention", kind="device")["bytes"] == 620 * MIB
    cached.assert_none("leak")
    healthy.assert_healthy()
    assert not healthy.json["warnings"]


def tell(server, line):
    os.write(server.stdin.fileno(), f"{line}\n".encode())
    return server.stdout.readline()


@pytest.mark.parametrize("cupti", [False, True])
def test_after_an_attach_cached_entry_points_take_cupti(tmp_path, env, cupti):
    with started(ctypes_program("already_running"), env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with attached(server.pid, tmp_path, *["--cupti"] * cupti):
            tell(server, "allocate")
        assert tell(server, "profile") == "0\n"
    report = Report(tmp_path)
    assert cuda_rows(report)["size"].tolist() == [3 * MIB] * cupti
    assert report.warns("--cupti") != cupti
