"""Recognizes programs that the shim cannot be loaded into, and says why."""

import contextlib
import os
import re
import stat
from typing import NamedTuple

from ..linux.elf import Elf

_MOST_SCRIPTS = 4
_SANITIZERS = tuple(b"__%ssan_init" % name for name in (b"a", b"hwa", b"l", b"m", b"t"))


class Obstacle(NamedTuple):
    reason: str
    """The words that complete "the heap of this program was not seen: ..."."""
    is_hurt_by_preload: bool = False
    """Whether the program must be started without LD_PRELOAD.
    If not, the variable is left in place so that the program's children are recorded."""


def is_static(path: str) -> bool:
    with open(path, "rb") as file:
        return Elf(file).is_static


def _in_contents(elf: Elf) -> Obstacle | None:
    if elf.is_32_bit:
        return Obstacle("it is a 32-bit program. Run a 64-bit build", True)
    if elf.is_static:
        return Obstacle("it is statically linked, so there is no loader to put the shim in. Link it dynamically")
    if b"/ld-musl-" in elf.loader:
        return Obstacle("it uses musl, and the shim needs glibc. Run a build for glibc", True)
    if elf.links_to(_SANITIZERS):
        return Obstacle("it was built with a sanitizer, which cannot share malloc. Run a build without", True)
    return None


def _behind_scripts(path: str) -> str:
    """The program that the kernel starts for `path`, found by following scripts' #! lines."""
    for _ in range(_MOST_SCRIPTS):
        with open(path, "rb") as file:
            if not (line := re.match(rb"#![ \t]*([^\s\0]+)", file.read(256))):
                break
        path = os.fsdecode(line[1])
    return path


def find_obstacle(path: str) -> Obstacle | None:
    try:
        with contextlib.suppress(PermissionError):  # a program need not be readable
            path = _behind_scripts(path)
        info = os.stat(path)
        if (info.st_mode & stat.S_ISUID and info.st_uid != os.getuid()) or (
            info.st_mode & stat.S_ISGID and info.st_gid != os.getgid()
        ):
            return Obstacle("it is setuid or setgid, so the loader ignores LD_PRELOAD. Run a copy without that bit")
        with open(path, "rb") as file:
            if found := _in_contents(Elf(file)):
                return found
        if os.getuid() and "security.capability" in os.listxattr(path):
            return Obstacle("it has file capabilities, so the loader ignores LD_PRELOAD. Run a copy without them")
    except OSError:
        pass
    return None
