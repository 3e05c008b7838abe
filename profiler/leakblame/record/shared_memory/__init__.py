"""Shared memory segments as seen from outside: who uses them, how they grow, and which can be removed."""
