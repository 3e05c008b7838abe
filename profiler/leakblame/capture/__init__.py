"""The on-disk format (docs/format.md) and its reader.

The recorder also uses `folder`, `header` and `journal` in format/, so those must not import numpy.
"""
