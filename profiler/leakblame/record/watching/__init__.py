"""The watcher, which reads the kernel's figures from outside the server and writes them to the journal."""
