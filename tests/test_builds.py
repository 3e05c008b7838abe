"""The shim under sanitizers, and on AArch64."""

import subprocess
from pathlib import Path

import pytest
from harness import Report, build, environment, functions, line_of, shim_alone
from leakblame.record.environment import SHIM

SOURCE = Path(__file__).parents[1] / "preload"


def shim(folder, *options):
    for command in (
        ["-S", SOURCE, "-B", folder, "-DLEAKBLAME_STRICT=ON", *options],
        ["--build", folder, "-t", "leakblame"],
    ):
        subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)
    return folder / SHIM.name


def setting(folder):
    return shim_alone(folder, 1)["LEAKBLAME_CAPTURE"]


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
