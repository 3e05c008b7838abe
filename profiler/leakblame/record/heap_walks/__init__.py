"""Says when a recorded process is to walk for what holds its memory. preload/holders/ does the walking."""
