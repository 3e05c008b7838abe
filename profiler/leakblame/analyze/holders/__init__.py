"""What keeps each block, from the looks that the processes made. docs/holders.md has the rules."""
