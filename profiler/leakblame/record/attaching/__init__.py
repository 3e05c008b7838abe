"""Loads the shim into a process that is already running."""
