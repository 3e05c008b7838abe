"""What keeps each block, from the heap walks that the processes made. docs/holders.md has the rules."""
