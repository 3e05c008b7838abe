"""The environment that puts the shim into a command and its descendants."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..errors import LeakblameError
from . import procfs

SHIM = Path(__file__).resolve().parents[1] / "libleakblame.so"


def _loads_for_everyone(path: Path) -> bool:
    """LD_PRELOAD cannot quote, and root's workers often become a user who cannot enter root's folders."""
    hidden = os.geteuid() == 0 and any(not folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
    return not hidden and not {" ", ":"} & set(str(path))


@contextlib.contextmanager
def loadable_shim() -> Iterator[Path]:
    if not SHIM.exists():
        raise LeakblameError(f"{SHIM} is missing. Install leakblame with pip, which compiles it.")
    with contextlib.ExitStack() as cleanup:
        shim = SHIM
        with contextlib.suppress(OSError):
            if not _loads_for_everyone(SHIM) and not os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="leakblame-")))
                folder.chmod(0o755)
                shim = Path(shutil.copy(SHIM, folder))
        yield shim


def capture_setting(folder: Path, interval: int, socket_name: str, controlled: bool) -> str:
    seed = os.environ.get("LEAKBLAME_SEED", "")
    return f"{interval}:{seed if seed.isdigit() else 0}:{int(controlled)}:{socket_name}:{folder.absolute()}"


def with_shim(shim: Path, setting: str) -> dict[bytes, bytes]:
    # As we were given it: Python adds LC_CTYPE to its own in the C locale.
    entries = (entry.partition(b"=") for entry in procfs.read("/proc/self/environ").split(b"\0"))
    environment = {name: value for name, equals, value in entries if name and equals}
    preloads = environment.get(b"LD_PRELOAD", b"").replace(b":", b" ").split()
    others = [path for path in preloads if not path.endswith(os.fsencode(SHIM.name))]
    environment[b"LD_PRELOAD"] = b":".join([os.fsencode(shim), *others])
    environment[b"LEAKBLAME_CAPTURE"] = os.fsencode(setting)
    return environment
