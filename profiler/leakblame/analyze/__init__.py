"""Tables in, findings out, with no I/O. docs/verdicts.md gives each rule in words."""
