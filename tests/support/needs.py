"""Installs the system packages and Python libraries that a test names, if they are missing.

`python -m support.needs NAME...` installs them ahead of time, and also takes the names of servers.
"""

import fcntl
import importlib
import os
import shutil
import subprocess
import sys

from support import environments

# A need that is a program's name is also met by any such program on PATH.
SYSTEM = {
    "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu",
    "allocators": "libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4",
    "buildah": "buildah",
    "chromium": "chromium",
    "clang": "clang",
    "cpython-tests": "python3 libpython3.11-testsuite",
    "crun": "crun",
    "g++": "g++",
    "gdb": "gdb",
    "git": "git",
    "go": "golang-go",
    "guest": "busybox-static cpio qemu-system-x86",
    "heaptrack": "heaptrack",
    "javac": "default-jdk-headless",
    "musl-gcc": "musl-tools",
    "npm": "npm",
    "pgrep": "procps",
    "qemu-aarch64": "qemu-user",
    "redis-server": "redis-server",
    "runsc": "runsc",
    "rustc": "rustc",
    "strace": "strace",
}
WEB_SERVERS = (
    *("aiohttp", "django", "fastapi", "flask", "gevent", "granian"),
    *("grpcio", "gunicorn", "hypercorn", "tornado", "uvicorn"),
)


def _succeeds(*command):
    return bool(shutil.which(command[0])) and not subprocess.run(command, capture_output=True).returncode


def _install_from_debian(names):
    packages = [package for name in sorted(names) if not shutil.which(name) for package in SYSTEM[name].split()]
    # The guest's kernel is downloaded by name, which takes the package lists.
    has_lists = "guest" not in names or _succeeds("apt-cache", "show", "linux-image-amd64")
    if not packages or (has_lists and _succeeds("dpkg", "-s", *packages)):
        return
    assert shutil.which("apt-get"), f"These tests need Debian 12's packages {', '.join(packages)}."
    apt = [*["sudo"] * bool(os.geteuid()), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    for words in (["update"], ["install", "-y", "--no-install-recommends", *packages]):
        subprocess.run([*apt, *words], check=True, stdout=subprocess.DEVNULL)


def _install_from_pypi(names):
    if names:
        pip = [sys.executable, "-m", "pip", "install", "-q", "-c", environments.lock("tests")]
        subprocess.run([*pip, *sorted(names)], check=True)
        importlib.invalidate_caches()


def install(*names):
    """Each is a key of SYSTEM, `nvcc`, or a library in the `integration` group of pyproject.toml."""
    if "nvcc" in names and not shutil.which("nvcc"):
        install("g++")
        os.environ["PATH"] += f":{environments.conda('cuda')}/bin"
    system, libraries = {name for name in names if name in SYSTEM}, set(names) - {*SYSTEM, "nvcc"}
    environments.CACHE.mkdir(parents=True, exist_ok=True)
    for installer, wanted in (_install_from_pypi, libraries), (_install_from_debian, system):
        if wanted:
            with open(environments.CACHE / f"{installer.__name__}.lock", "w") as mutex:
                fcntl.flock(mutex, fcntl.LOCK_EX)  # each of pytest's workers asks
                installer(wanted)


if __name__ == "__main__":
    install(*(name for name in sys.argv[1:] if name not in environments.SERVERS))
    for server in (name for name in sys.argv[1:] if name in environments.SERVERS):
        environments.server(server)
