"""Readers for /proc, cgroups and ELF files. They know nothing of captures, and use only the standard library."""
