"""The on-disk format (docs/format.md) and its reader.

`folder`, `header` and `journal` are shared with the recorder and import only the standard library.
"""
