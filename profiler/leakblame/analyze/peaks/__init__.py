"""Peaks: what was live when memory was highest, each request's own peak, and the limit that follows from them."""
