"""Reads a server's own log of requests, for `report --requests`, in bounded memory.

`lines` turns the file into lines of text, `forms` each line into a record, `table` those into one row for each
request, and `requests` the rows into the capture's requests, which `tally` gathers. The file is gone through twice:
for a sample, which settles how it is to be read, and then in batches.
"""
