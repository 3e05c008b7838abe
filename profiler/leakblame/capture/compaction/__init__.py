"""How a long capture is made smaller as it ages. docs/methods/compaction.md says what is kept."""
