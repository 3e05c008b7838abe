"""`leakblame run`: starts the command under the shim, and supervises it until it ends."""
