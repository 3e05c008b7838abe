"""Says when a recorded process is to make a heap walk. The walk itself is in preload/holders/."""
