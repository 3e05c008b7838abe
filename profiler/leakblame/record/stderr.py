"""Writes the recorder's messages to stderr, which it shares with the server's log."""

import contextlib
import os

from ..text import printable


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"leakblame: {printable(text)}\n".encode())
