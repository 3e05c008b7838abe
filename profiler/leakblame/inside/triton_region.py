"""Measures how much of a Triton stub's shared memory region is in use. The region's own size only ever grows."""

from __future__ import annotations

import os
import weakref
from typing import Any

from . import native

_SHM_POOL = 9
_COUNTS = slice(40, 56)
"""The place in the region where Boost's segment manager keeps the allocated bytes and the size."""
_MOST_OVERHEAD = 4096
_MOST_CALLS = 256
_SLACK = 256
"""A rise of no more than this many bytes is charged to no request."""
_SLACK_A_REQUEST = 2048
"""The slack grows by this much for each request that a batch has more than the last one."""


def _input_bytes(request: Any) -> int:
    arrays = [tensor.as_numpy() for tensor in request.inputs() if tensor.is_cpu()]
    return sum(sum(map(len, one.flat)) + 4 * one.size if one.dtype.hasobject else one.nbytes for one in arrays)


class Region:
    """A stub's region, which is read as each batch arrives.

    By then the last batch has freed all that it ever will. With the new batch's inputs subtracted, the change since the
    last reading is what the last batch left behind.
    """

    def __init__(self, name: str, execute: Any) -> None:
        code = getattr(execute, "__code__", None)
        self._place = ("execute", code.co_filename, code.co_firstlineno) if code else ("execute", "model.py", 0)
        self._name, self._path = name, f"/dev/shm/{name.lstrip('/')}"
        self._used = self._level = self._count = 0
        self.owner = 0
        """The handle of the last batch."""
        self._inode = 0
        self._called: list[weakref.ref[Any]] = []
        """The last batch's BLS requests and responses."""
        self._keeps_calls = self._has_waited = False
        self._early_rises_left = 2
        """How many more rises are charged to no request.
        Until the model is known to keep its BLS calls, a response that is freed late looks like a leak."""
        self._known = self._check_layout()

    def _check_layout(self) -> bool:
        import mmap

        with open(self._path, "rb") as file:
            info = os.fstat(file.fileno())
            self._counts = memoryview(mmap.mmap(file.fileno(), 64, prot=mmap.PROT_READ))[_COUNTS].cast("Q")
        self._inode = info.st_ino
        used, size = self._counts
        if 0 < used < size and 0 <= info.st_size - size < _MOST_OVERHEAD:
            return True
        native.warn(
            f"This Triton lays {self._name} out in an unknown way, so only the steps by which it grows are seen."
        )
        return False

    def read(self, requests: Any, alone: bool) -> None:
        used, called, self._called = self._counts[0], self._called, []
        if not self._known or (used == self._used and not self._has_waited):  # measuring the inputs is the costly part
            return
        self._used, level = used, max(used - sum(map(_input_bytes, requests)), 0)
        # A request's ID and other fields take room too, and are not subtracted.
        slack = _SLACK + _SLACK_A_REQUEST * max(len(requests) - self._count, 0)
        owner = self.owner if alone and level - self._level > slack else 0
        had_waited, self._has_waited = self._has_waited, False
        # A busy server frees a call's response late, so wait for one more batch before charging the rise. If that batch
        # keeps its own response, the level stays up.
        if owner and any(one() is not None for one in called):
            self._keeps_calls = True
        elif owner and called and self._keeps_calls:
            if not had_waited:
                self._has_waited = True
                return
            owner = 0
        elif owner and called and self._early_rises_left:
            owner, self._early_rises_left = 0, self._early_rises_left - 1
        if level != self._level:
            native.gauge(_SHM_POOL, self._inode, level, owner, *self._place)
        self._level, self._count = level, len(requests)

    def note_call(self, part: Any) -> None:
        if len(self._called) < _MOST_CALLS:
            self._called.append(weakref.ref(part))
