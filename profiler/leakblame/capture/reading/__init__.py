"""Builds a `Capture` from the files. Start at reader.py."""
