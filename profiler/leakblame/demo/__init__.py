"""A small embedding server with a planted leak, and the traffic that shows it."""
