"""The recorder: launches or attaches to a server, and watches it from outside.

It runs beside the server, perhaps under the same memory limit, so it must not import numpy, pandas or rich.
"""
