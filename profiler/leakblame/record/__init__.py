"""Runs beside the target, perhaps under the same memory limit: no numpy, pandas or rich here."""
