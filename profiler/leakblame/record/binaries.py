"""Why the loader would not put the shim into a program."""

import os
import stat
import struct

_INTERPRETER = 3


def is_static(path: str) -> bool:
    with open(path, "rb") as file:
        elf = file.read(64)
        if len(elf) < 64 or not elf.startswith(b"\x7fELF\x02"):
            return False
        offset, size, count = struct.unpack_from("<Q14xHH", elf, 32)
        segments = os.pread(file.fileno(), min(size * count, 1 << 16), min(offset, 1 << 40))
    kinds = {int.from_bytes(segments[at : at + 4], "little") for at in range(0, len(segments), size or 1)}
    return _INTERPRETER not in kinds


def why_unseen(path: str) -> str | None:
    """A clause for "its heap was not seen, as ...", or None if nothing about the file explains it."""
    try:
        info = os.stat(path)
        if (info.st_mode & stat.S_ISUID and info.st_uid != os.getuid()) or (
            info.st_mode & stat.S_ISGID and info.st_gid != os.getgid()
        ):
            return "it is setuid or setgid, and the loader ignores LD_PRELOAD for those. Run a copy without that bit"
        if is_static(path):
            return "it is statically linked, so there is no loader to put the shim in. Link it dynamically"
        if os.getuid() and "security.capability" in os.listxattr(path):
            return "it has file capabilities, and the loader ignores LD_PRELOAD for those. Run a copy without them"
    except OSError:
        pass
    return None
