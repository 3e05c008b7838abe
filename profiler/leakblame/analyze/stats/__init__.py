"""Statistics: arrays in, numbers out. Nothing here knows of processes, stacks or requests' names."""
