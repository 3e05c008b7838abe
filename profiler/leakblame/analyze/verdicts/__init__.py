"""One file for each verdict: a function from tables to findings."""
