"""The shim's layers and lock, and the shim under sanitizers and on AArch64."""

import re
import shutil
import signal
import subprocess

import pytest
from leakblame.record.environment import SHIM
from support.harness import ROOT, Report, build, environment, functions, line_of, python, shim_alone, wait_for

SOURCE = ROOT / "preload"


def shim(folder, *options, source=SOURCE):
    for command in (
        ["-S", source, "-B", folder, "-DLEAKBLAME_STRICT=ON", "-DLEAKBLAME_CHECKED=ON", *options],
        ["--build", folder, "-t", "leakblame"],
    ):
        subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)
    return folder / SHIM.name


def setting(folder):
    return shim_alone(folder, 1)["LEAKBLAME_CAPTURE"]


def test_each_layer_calls_only_those_below_it():
    layers = re.search(r"set\(layers (.*)\)", (SOURCE / "CMakeLists.txt").read_text())[1].split()
    defined_in, uses = {}, set()
    for level, layer in enumerate(layers):
        objects = [
            path
            for source in SOURCE.glob(f"{layer}/*.c")
            for path in ROOT.glob(f".venv/build/CMakeFiles/*.dir/{layer}/{source.name}.o")  # from tests/setup.sh
        ]
        assert objects, layer
        for kind, name in re.findall(r" ([A-Z]) (lb_\w+)", subprocess.check_output(["nm", *objects], text=True)):
            if kind == "U":
                uses.add((level, name))
            else:
                defined_in[name] = level
    assert len(uses) > 100
    assert [(layers[level], name) for level, name in uses if defined_in.get(name, 0) > level] == []


def test_a_checked_build_catches_a_table_that_is_used_without_the_lock(tmp_path):
    source = shutil.copytree(SOURCE, tmp_path / "preload")
    for name in ("profiler", "launcher"):
        (tmp_path / name).symlink_to(SOURCE.parent / name)
    requests = source / "requests/requests.c"
    requests.write_text(requests.read_text().replace("lb_lock();", ""))
    env = shim_alone(tmp_path / "capture", 1, shim(tmp_path / "build", source=source))
    command = [build("native.c"), "malloc", "1", "1"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(env), cwd=tmp_path)
    assert done.returncode == -signal.SIGABRT and "was called without the lock" in done.stderr


@pytest.mark.needs("g++")
@pytest.mark.parametrize("sanitizer", ["thread", "undefined"])
def test_the_tables_under_a_sanitizer(tmp_path, sanitizer):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    library = shim(tmp_path / "build", f"-DCMAKE_C_FLAGS={' '.join(flags)} -Wno-tsan")
    env = environment({"LEAKBLAME_CAPTURE": setting(tmp_path / "capture")})
    command = ["setarch", "-R", build("stress.cpp", *flags), "tables", library]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert (done.returncode, done.stdout, done.stderr[:3000]) == (0, "survived\n", "")
    leak = Report(tmp_path / "capture").one("leak")
    assert (leak["bytes"], leak["site"]["line"]) == (8_000_000, line_of("stress.cpp", "tables"))


def test_a_stack_that_was_cut_by_a_fork_is_whole_the_next_time(tmp_path):
    library = shim(tmp_path / "build", "-DCMAKE_C_FLAGS=-DLB_AS_BEFORE_GLIBC_2_35")
    subprocess.run([build("fork_lookup.c")], env=environment(shim_alone(tmp_path / "capture", 1, library)), check=True)
    leak = Report(tmp_path / "capture").one("leak")
    assert functions(leak)[-2:] == ["serve", "take"] and leak["bytes"] >= 299_000


@pytest.mark.needs("clang")
def test_built_with_clang_it_records_and_walks_the_heap(tmp_path):
    library, folder = shim(tmp_path / "build", "-DCMAKE_C_COMPILER=clang"), tmp_path / "capture"
    env = environment(shim_alone(folder, 1, library, walks=True))
    subprocess.run(python("free_list.py", "kept", "1500"), env=env, check=True)
    wait_for(lambda: Report(folder).capture.walks)
    leak = Report(folder).one("leak")
    assert (leak["bytes"], leak["held_by"]["status"]) == (pytest.approx(1500 * 160, rel=0.1), "held")


@pytest.mark.needs("aarch64-linux-gnu-g++", "qemu-aarch64")
def test_aarch64_under_qemu(tmp_path, folders):
    library = shim(tmp_path / "build", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc")

    def run(*command):
        variables = ["-E", f"LD_PRELOAD={library}", "-E", f"LEAKBLAME_CAPTURE={setting(folder := next(folders))}"]
        subprocess.run(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", *variables, *command], check=True)
        return Report(folder)

    native = build("native.c", compiler="aarch64-linux-gnu-gcc")
    for way in ("malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "mmap", "mremap", "munmap"):
        leak = run(native, way, "300", "8192").one("leak")
        assert (leak["label"], leak["bytes"]) == (way, 300 * 8192)
        assert [name for name in functions(leak) if name != "map"][-2:] == ["main", "allocate"]
        run(native, way, "300", "8192", "free").assert_healthy()
    stress = build("stress.cpp", compiler="aarch64-linux-gnu-g++")
    assert run(stress, "tables").one("leak")["bytes"] == 8_000_000
    for name in ("exceptions", "recursion", "fibers"):
        run(stress, name).assert_none("leak")
