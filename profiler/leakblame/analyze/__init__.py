"""From a capture to findings. Each layer imports only those before it, and none holds a sentence:

stats, evidence, finding, tables, leaks, ledger, verdicts, analysis, views, compare.
"""
