"""The periodic work of a long recording: folding ended processes, compaction and live verdicts."""
