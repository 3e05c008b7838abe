"""Reads a server's own log of requests, for `report --requests`, in bounded memory.

`lines` turns the file into lines of text, and `forms` turns each line into a record. `table` makes one row for each
request from those records. `requests` turns the rows into the capture's requests, which `tally` collects.

The file is read twice: first for a sample, which decides how it is to be parsed, and then in batches.

If the capture has requests of its own, and the log has their IDs, `join` gives them the log's `values` instead.
"""
