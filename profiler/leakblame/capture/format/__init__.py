"""The files of a capture, record by record. docs/format.md describes them."""
