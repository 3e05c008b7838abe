"""A STAND-IN for PyTorch with a GPU: only the figures of its caching allocator."""

from . import _C, cuda

__all__ = ["_C", "cuda"]
