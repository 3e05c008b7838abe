"""What a long recording needs done now and then: folding, compaction and live verdicts."""
