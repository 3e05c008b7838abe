"""Surviving bytes by stack and by request, for flame graphs and lists."""
