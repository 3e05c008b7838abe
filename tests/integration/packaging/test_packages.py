"""What users install."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from leakblame.record.environment import SHIM
from support import environments
from support.harness import ROOT, Report, assert_refused, build, environment, shim_alone, started
from support.month import size_of
from support.traffic import free_port

RELEASE_TOOLS = environments.CACHE.with_name("leakblame-release")
pytestmark = [pytest.mark.xdist_group("packages"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    subprocess.run([ROOT / ".ci/release", folder := tmp_path_factory.mktemp("dist")], check=True)
    return folder


@pytest.mark.needs("auditwheel", "build")
def test_the_wheels_shim_runs_on_glibc_2_28(dist, tmp_path):
    (wheel,) = dist.glob("leakblame-*-py3-none-manylinux_2_28_x86_64.whl")
    shim = zipfile.ZipFile(wheel).extract(f"leakblame/{SHIM.name}", tmp_path)
    old = RELEASE_TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64"
    flags = ["-ldl", f"-Wl,--dynamic-linker={old}/ld-2.28.so,--disable-new-dtags,-rpath,{old}"]
    program = build("native.c", *flags, compiler=RELEASE_TOOLS / "bin/x86_64-conda-linux-gnu-gcc")
    env = shim_alone(folder := tmp_path / "capture", 1, shim)
    subprocess.run([program, "malloc", "300", "1000"], env=environment(env), check=True)
    report = Report(folder)
    assert report.one("leak")["bytes"] == 300_000 and report.one("leak")["site"]["function"] == "allocate"
    assert any(frame.module.startswith(str(old)) for frame in report.capture.stacks.frames)


@pytest.mark.needs("auditwheel", "build")
def test_the_bundle_is_small_and_needs_only_glibc_2_28(dist):
    bundle, old = dist / "leakblame", RELEASE_TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64"
    assert size_of(bundle) <= 150e6
    program = (
        "import leakblame.report.metrics, leakblame.capture.symbols.symbolizer as names; print(names.demangle('_Z1fv'))"
    )
    program += "; print(*{line.split()[-1] for line in open('/proc/self/maps') if '.so' in line})"
    command = [old / "ld-2.28.so", "--inhibit-cache", "--library-path", old, bundle / "bin/python3", "-c", program]
    name, *loaded = subprocess.check_output(command, text=True, env={}).split()
    assert name == "f()" and all(path.startswith((str(bundle), str(old))) for path in loaded), loaded


@pytest.mark.needs("auditwheel", "build")
def test_the_bundle_records_judges_live_and_reports_from_anywhere(dist, tmp_path):
    shutil.copytree(dist / "leakblame", tmp_path / "moved")
    launcher, port, folder = tmp_path / "moved/bin/leakblame", free_port(), tmp_path / "capture"
    (tmp_path / "json.py").write_text("raise SystemExit")
    env = {"PATH": "/none", "PYTHONHOME": "/none", "PYTHONPATH": tmp_path}
    command = [launcher, "run", "--rolling", "32M", "--listen", port, "-o", folder, "--", build("recycler.c"), 1, 10**6]
    with started(command, env, stderr=subprocess.PIPE, cwd=tmp_path) as recorder:
        assert "leakblame: LEAK" in recorder.stderr.readline()
    done = subprocess.run([launcher, "report", folder], env=environment(env), capture_output=True, text=True)
    assert "LEAK" in done.stdout and "lost = malloc(5000);" in done.stdout, done
    words = [launcher, "report", folder, "--requests", tmp_path / "json.py"]
    assert_refused(subprocess.run(words, capture_output=True, text=True), "pip install leakblame")


@pytest.mark.needs("auditwheel", "build")
def test_the_bundle_attaches(dist, tmp_path):
    """Its Python was built for an old glibc, and lacks parts of `os`."""
    with started([build("recycler.c"), 1, 10**6]) as server:
        words = [dist / "leakblame/bin/leakblame", "attach", str(server.pid), "--duration", "1", "-o", tmp_path]
        done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0 and f" {server.pid} into " in done.stderr, done


def assert_finds_the_demos_leak(command, folder):
    done = subprocess.run(
        [*command, "demo", "-o", "demo"], cwd=folder, capture_output=True, text=True, env=environment()
    )
    assert done.returncode == 0, done.stderr
    leak = Report(folder / "demo").one("leak")
    assert (leak["label"], leak["outcome"], leak["site"]["function"], len(leak["pids"])) == (
        "POST /embed",
        "error",
        "remember",
        2,
    )
    assert leak["summary"] in done.stdout and leak["requests"][0] in done.stdout and "rejected.append" in done.stdout
    assert "remember" in (folder / "demo/flamegraph.svg").read_text()


@pytest.mark.needs("auditwheel", "build", "fastapi", "onnx", "onnxruntime", "uvicorn")
def test_the_demo(tmp_path):
    assert_finds_the_demos_leak([sys.executable, "-m", "leakblame"], tmp_path)


@pytest.mark.needs("auditwheel", "build", "git")
@pytest.mark.heavy
@pytest.mark.parametrize(("form", "version"), [("*.whl", "3.14"), ("*.tar.gz", "3.10"), ("git", "3.12")])
def test_it_installs_elsewhere_and_runs_the_demo(dist, tmp_path, form, version):
    subprocess.run([environments.python(version), "-m", "venv", tmp_path / "venv"], check=True)
    source = f"git+{ROOT.as_uri()}" if form == "git" else next(dist.glob(form)).as_uri()
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", f"leakblame[demo] @ {source}"], check=True)
    assert_finds_the_demos_leak([tmp_path / "venv/bin/leakblame"], tmp_path)
