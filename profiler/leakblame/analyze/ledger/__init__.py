"""Where all that the kernel charges has gone."""
