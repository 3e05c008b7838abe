"""How far the kernel's charge rose while serving, and each finding's part of that."""
