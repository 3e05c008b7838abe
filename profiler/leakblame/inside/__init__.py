"""Runs in the target's Python (CPython 3.9 and later), with the standard library alone.

The build embeds these files in the shim, which serves them as the package `_leakblame`.
"""
