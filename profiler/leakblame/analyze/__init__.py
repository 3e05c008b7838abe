"""Turns a capture into findings. Nothing here puts them into words: `report` does that.

Each layer imports only those before it: stats, evidence, finding, known_causes, tables, holders, leaks, ledger,
verdicts, analysis, views, compare.
"""
