"""Other Pythons and heavy servers, each installed once into a cached folder of its own."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "leakblame-tests"
LOCKS = Path(__file__).parents[1] / "locks"
PYTHONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
SERVERS = {
    # With numpy 2, Triton's stub dies on the first request.
    "triton": ["--no-deps", "nvidia-pytriton==0.7.0", "numpy<2"],
    "torchserve": ["torch==2.13.0", "torchserve==0.12.0", "torch-model-archiver==0.12.0", "pyyaml", "numpy"],
    "litserve-oldest": ["litserve==0.2.12"],
    "arq": ["arq"],  # it needs an older redis than Celery does
    "gguf": ["gguf"],
    "gradio": ["gradio"],
    "kserve": ["kserve"],
    # Its workers do not start with a later uvloop.
    "mlserver": ["mlserver", "uvloop==0.21.0"],
    "web-oldest": [
        *("aiohttp==3.9.5", "django==4.2.16", "fastapi==0.100.1", "flask==2.2.5", "gevent", "granian==2.0.1"),
        *("gunicorn==21.2.0", "hypercorn==0.14.4", "tornado==6.3.3", "uvicorn==0.23.2", "packaging"),
    ],
    "ray-oldest": ["ray[serve]==2.40.0"],
    "ray": ["ray[serve]"],
    "bentoml": ["bentoml"],
    "litserve": ["litserve"],
    "tensorflow": ["tensorflow-cpu"],
    "jax": ["jax==0.10.2"],
    "spark": ["pyspark"],
}


@contextlib.contextmanager
def building(name, recipe=""):
    """Yields the folder if it has yet to be built from this recipe, and None if it is ready."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        ready = CACHE / name / ".ready"
        if ready.exists() and ready.read_text() == recipe:
            yield None
            return
        shutil.rmtree(CACHE / name, ignore_errors=True)
        yield CACHE / name
        ready.write_text(recipe)


def lock(name):
    """The file with the version of every package in one environment. `tests/lock` rewrites it."""
    return LOCKS / f"{name}.txt"


def conda(name):
    """The folder of an environment from conda-forge, with the packages that locks/conda.txt lists for it."""
    (packages,) = [words for own, *words in map(str.split, lock("conda").read_text().splitlines()) if own == name]
    with building(name, " ".join(packages)) as folder:
        if folder:
            assert shutil.which("micromamba"), f"This test takes {name} from conda-forge. Put micromamba on PATH."
            command = ["micromamba", "create", "-q", "-y", "-c", "conda-forge", "-p", folder, *packages]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return CACHE / name


def python(version):
    return conda(f"python{version}") / "bin/python"


def server(name):
    """The Python of a virtual environment that holds the server, and not leakblame."""
    with building(name, lock(name).read_text()) as folder:
        if folder:
            usable = sys.version_info[:2] == (3, 11)
            subprocess.run([sys.executable if usable else python("3.11"), "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "-q", "-c", lock(name), *SERVERS[name]], check=True)
    return CACHE / name / "bin/python"


def with_packages(requirements, version):
    """The Python of a virtual environment that holds these releases. What they depend on is not locked."""
    name = requirements[0].replace("==", "-")
    with building(f"with-{name}", " ".join([version, *requirements])) as folder:
        if folder:
            subprocess.run([python(version), "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "-q", *requirements], check=True)
    return CACHE / f"with-{name}" / "bin/python"


def library(requirement, is_alone=True):
    """A folder for PYTHONPATH with this release in it, alone or with what it needs, for CPython 3.11."""
    assert "==" in requirement
    name = requirement.replace("==", "-")
    with building(name) as folder:
        if folder:
            options = ["--only-binary", ":all:", "--python-version", "3.11.2", "--target", folder]
            options += ["--no-deps"] * is_alone
            subprocess.run([sys.executable, "-m", "pip", "install", "-q", *options, requirement], check=True)
    return CACHE / name


def npm(requirement):
    """The unpacked files of one package."""
    name = requirement.replace("@", "-")
    with building(name) as folder:
        if folder:
            folder.mkdir()
            subprocess.run(f"npm pack --silent {requirement} | xargs tar xf", shell=True, cwd=folder, check=True)
    return CACHE / name / "package"


def newest_libraries():
    """The folder with glibc, its loader and mimalloc from Debian's next release, by the mirror that apt uses."""
    with building("debian-testing") as folder:
        if folder:
            (folder / "lists/partial").mkdir(parents=True)
            listed = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
            (folder / "sources.list").write_text(
                f"deb {subprocess.check_output(listed, text=True).split()[0]} testing main"
            )
            places = {
                "Etc::sourcelist": "sources.list",
                "Etc::sourceparts": "none",
                "State::lists": "lists",
                "Cache": ".",
            }
            apt = ["apt-get", "-qq", *(f"-oDir::{name}={folder / place}" for name, place in places.items())]
            for words in (["update"], ["download", "libc6", "libmimalloc3"]):
                subprocess.run([*apt, *words], cwd=folder, check=True, stderr=subprocess.DEVNULL)
            for package in folder.glob("*.deb"):
                subprocess.run(["dpkg", "-x", package, folder], check=True)
    return CACHE / "debian-testing/usr/lib/x86_64-linux-gnu"


def minilm():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
