"""Decides when a recorded process makes a heap walk. The walk itself is in preload/holders/."""
