"""Runs a shell script in a throwaway QEMU guest that sees this machine's files read-only, for real OOM kills."""

import os
import shlex
import shutil
import subprocess
import zlib

from support import environments, needs

MODULES = (
    "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p"
)
_INIT = """#!/busybox sh
/busybox mkdir -p /host /dev
# Twice, as which needs which varies between releases.
for module in {modules} {modules}; do /busybox insmod /$module.ko 2>/ignored; done
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sys /host/sys
/busybox mount -t cgroup2 cgroup /host/sys/fs/cgroup
/busybox mount -t devtmpfs dev /host/dev
/busybox mkdir -p /host/dev/shm
/busybox mount -t tmpfs shm /host/dev/shm
/busybox mount -t tmpfs run /host/run
/busybox mkdir /host/run/out /host/run/tmp
# Triton must write to /tmp, where the test's own files may be.
/busybox mount --bind /host/tmp /host/run/tmp
/busybox mount -t tmpfs tmp /host/tmp
for name in $(/busybox ls /host/run/tmp); do /busybox ln -s /run/tmp/$name /host/tmp/; done
/busybox mount -t 9p -o trans=virtio,msize=512000 out /host/run/out
/busybox ip link set lo up
/busybox chroot /host /bin/sh /run/out/script
/busybox poweroff -f
"""
# limited NAME LIMIT WHOLE COMMAND...: records into /run/NAME. WHOLE=1 kills the recorder too, as Kubernetes does.
_PRELUDE = """
echo +memory > /sys/fs/cgroup/cgroup.subtree_control
limited() {
    group=/sys/fs/cgroup/$1 name=$1
    mkdir $group; echo $2 > $group/memory.max; echo $3 > $group/memory.oom.group
    shift 3
    sh -c 'echo $$ > $0/cgroup.procs; exec "$@"' $group "$@"
    cp -r /run/$name /run/out/
}
export TMPDIR=/run HOME=/run PYTHONDONTWRITEBYTECODE=1
"""


def _kernel():
    name = f"guest-{zlib.crc32(_INIT.encode()):x}"
    with environments.building(name) as folder:
        if folder:
            (folder / "root").mkdir(parents=True)
            depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
            package = next(word for word in depends.split()[1:] if word.startswith("linux-image-"))
            subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
            subprocess.run(["dpkg", "-x", next(folder.glob("*.deb")), folder / "all"], check=True)
            shutil.copy(next(folder.glob("all/boot/vmlinuz-*")), folder / "kernel")
            for module in MODULES.split():
                for found in folder.glob(f"all/**/{module}.ko"):
                    shutil.copy(found, folder / "root")
            shutil.copy(shutil.which("busybox"), folder / "root")
            (folder / "root/init").write_text(_INIT.format(modules=MODULES))
            (folder / "root/init").chmod(0o755)
            subprocess.run("ls | cpio --quiet -o -H newc > ../initramfs", shell=True, cwd=folder / "root", check=True)
            shutil.rmtree(folder / "all")
    return environments.CACHE / name


def limited(name, limit, command, whole=False):
    return shlex.join(["limited", name, limit, str(int(whole)), *map(str, command)])


def run(folder, lines, env=None, mebibytes=1536):
    """The captures are left in `folder`. Returns what the guest printed."""
    needs.install("guest")
    inherited = {name: os.environ[name] for name in ("PATH", "LEAKBLAME_SEED", "PYTHONHASHSEED") if name in os.environ}
    exports = [f"export {name}={shlex.quote(str(value))}" for name, value in (inherited | (env or {})).items()]
    (folder / "script").write_text("\n".join([_PRELUDE, *exports, *lines]))
    kernel, share = _kernel(), "security_model=none,multidevs=remap"
    command = [
        *(
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-cpu",
            "max",
            "-m",
            str(mebibytes),
            "-nographic",
            "-nic",
            "none",
            "-no-reboot",
        ),
        *("-kernel", kernel / "kernel", "-initrd", kernel / "initramfs", "-append", "console=ttyS0 panic=-1 quiet"),
        *("-virtfs", f"local,path=/,mount_tag=host,readonly=on,{share}"),
        *("-virtfs", f"local,path={folder},mount_tag=out,{share}"),
    ]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=850
    ).stdout
