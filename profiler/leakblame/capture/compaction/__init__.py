"""How a long capture is made smaller as it ages. docs/long-runs.md says what is kept."""
