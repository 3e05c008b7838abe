"""Measures a set of rows. The result has no notes yet, and so is only what the shape of their growth shows."""
