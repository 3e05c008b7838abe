"""The Kubernetes patch: by Kubernetes's schema, and as real containers in a guest."""

import json
import shutil
import subprocess
from importlib.metadata import version

import pytest
import yaml
from support import environments, guest
from support.harness import MIB, ROOT, Report, build

PATCH = yaml.safe_load((ROOT / "deploy/kubernetes-patch.yaml").read_text())
POD = PATCH["spec"]["template"]["spec"]
(INIT,), (SERVER,) = POD["initContainers"], POD["containers"]
RELEASE_TOOLS = environments.CACHE.with_name("leakblame-release")
NOBODY = 65534


@pytest.mark.needs("kubernetes-validate")
def test_the_patch_fits_kubernetess_schema_and_the_restricted_profile():
    import kubernetes_validate

    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "server"}}
    deployment["spec"] = PATCH["spec"] | {"selector": {"matchLabels": {"app": "server"}}}
    kubernetes_validate.validate(deployment, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            json.loads(json.dumps(deployment).replace("mountPath", "path")), "1.34", strict=True
        )
    assert INIT["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert INIT["resources"]["requests"] == INIT["resources"]["limits"] and len(INIT["resources"]["limits"]) == 2
    assert "metadata" not in PATCH["spec"]["template"] and INIT["image"] == f"leakblame:{version('leakblame')}"
    assert "securityContext" not in SERVER and all(set(volume) == {"name", "emptyDir"} for volume in POD["volumes"])


def container(folder, name, root, volumes, words, limit):
    """Gives the line that runs it as the kubelet would: not root, read-only, and killed whole."""
    mounts = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        {"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": ["mode=1777"]},
        {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
        {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]},
    ]
    for volume in volumes:
        options = ["rbind", "ro" if volume.get("readOnly") else "rw"]
        mounts.append({"destination": volume["mountPath"], "source": f"/run/{volume['name']}", "options": options})
    process = {"user": {"uid": NOBODY, "gid": NOBODY}, "args": words, "cwd": "/", "env": ["PATH=/bin"]}
    settings = {
        "ociVersion": "1.0.2",
        "process": process | {"noNewPrivileges": True, "capabilities": {}},
        "root": {"path": root, "readonly": True},
        "mounts": mounts,
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts", "cgroup")],
            "resources": {"memory": {"limit": limit}, "unified": {"memory.oom.group": "1"}},
        },
    }
    (folder / name).mkdir()
    (folder / name / "config.json").write_text(json.dumps(settings))
    return f"crun --root /run/crun run --no-pivot -b /run/out/{name} {name} > /run/out/{name}.log 2>&1; echo {name} $?"


def carrier(folder, scratch):
    """The Containerfile's image, over a local busybox. Gives its command."""
    subprocess.run([ROOT / ".ci/release", scratch / "dist"], check=True)

    def buildah(*words):
        storage = ["--root", scratch / "images", "--runroot", scratch / "run", "--storage-driver", "vfs"]
        return subprocess.check_output(["buildah", *storage, *words], text=True).strip()

    base = buildah("from", "scratch")
    buildah("copy", base, shutil.which("busybox"), "/bin/cp")
    buildah("commit", base, "localhost/base")
    arguments = ["--pull-never", "--isolation", "chroot", "--build-arg", "BASE=localhost/base"]
    buildah("build", *arguments, "-f", ROOT / "deploy/Containerfile", "-t", "localhost/carrier", scratch / "dist")
    shutil.copytree(buildah("mount", buildah("from", "--pull-never", "localhost/carrier")), folder / "carrier")
    settings = json.loads(buildah("inspect", "--type", "image", "localhost/carrier"))["OCIv1"]["config"]
    assert settings["User"] == f"{NOBODY}:{NOBODY}"
    return settings["Cmd"]


def servers_image(root):
    """glibc 2.28 and the server: no Python and no shell."""
    (root / "lib64").mkdir(parents=True)
    for name in (
        "ld-linux-x86-64.so.2",
        "libc.so.6",
        "libm.so.6",
        "libdl.so.2",
        "libpthread.so.0",
        "librt.so.1",
        "libutil.so.1",
    ):
        shutil.copy(RELEASE_TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64" / name, root / "lib64")
    compiler = RELEASE_TOOLS / "bin/x86_64-conda-linux-gnu-gcc"
    shutil.copy(build("hungry.c", "-ldl", compiler=compiler), root)


@pytest.mark.needs("auditwheel", "build", "buildah", "crun", "guest")
@pytest.mark.heavy
@pytest.mark.root
@pytest.mark.timeout(1200)
def test_an_image_with_no_python_through_an_oom_kill_and_a_restart(tmp_path):
    (folder := tmp_path / "guest").mkdir()
    copying = carrier(folder, tmp_path)
    servers_image(folder / "image")
    command, volumes = SERVER["command"][:-1], SERVER["volumeMounts"]
    reading = [command[0], "report"]
    lines = [
        "mkdir -m 777 /run/leakblame /run/leakblame-captures; cp -a /run/out/carrier /run/out/image /run/",
        container(folder, "init", "/run/carrier", INIT["volumeMounts"], copying, 256 * MIB),
        container(folder, "first", "/run/image", volumes, [*command, "/hungry", "leak"], 128 * MIB),
        container(folder, "second", "/run/image", volumes, [*command, "/hungry", "none"], 128 * MIB),
        "cp -a /run/leakblame-captures/server/earlier/* /run/leakblame-captures/old",
        container(folder, "report", "/run/image", volumes, [*reading, "/captures/old"], 128 * MIB),
        container(folder, "cramped", "/run/image", volumes, [*reading, "/captures/old"], 48 * MIB),
        "cp -r /run/leakblame-captures /run/out/",
    ]
    printed = guest.run(folder, lines)
    logs = {path.stem: path.read_text() for path in folder.glob("*.log")}
    for outcome in ("init 0", "first 137", "second 0", "report 0", "cramped 2"):
        assert outcome in printed, (printed, logs)
    assert "the earlier capture is now in /captures/server/earlier/" in logs["second"]
    assert "No leak was found" in logs["second"] and "Warning" not in logs["second"]
    assert "was killed at its 128 MiB memory limit: a leak had taken" in logs["report"] and "in take" in logs["report"]
    assert "So as not to cause an OOM kill" in logs["cramped"]
    assert Report(folder / "leakblame-captures/old").one("limit")["reason"] == "leak"
