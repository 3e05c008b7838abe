"""What keeps each block, from the processes' heap walks. docs/methods/heap-walk.md has the method."""
