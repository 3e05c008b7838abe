"""Finds which requests left memory behind in an inference server, and from which line."""

import os

from .inside.request import request

__all__ = ["get_include", "request"]


def get_include() -> str:
    """The folder that holds leakblame.h, for a C compiler's -I."""
    return os.path.join(os.path.dirname(__file__), "include")
