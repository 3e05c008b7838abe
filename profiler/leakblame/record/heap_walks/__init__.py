"""Says when a recorded process is to look for what holds its memory. preload/holders/ does the looking."""
