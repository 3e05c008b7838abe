"""One small file per command. Each imports the heavy libraries only when it runs."""
