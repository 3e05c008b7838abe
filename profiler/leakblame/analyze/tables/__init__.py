"""A capture arranged for judging: the serving window, lifetimes, progress, and who owns a frame."""
