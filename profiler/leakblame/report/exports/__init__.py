"""One file per format, each with `write(analysis, path)`."""
