"""Reads a server's own log of requests, for `report --requests`.

`lines` turns the file into lines of text, `forms` each line into a record, `table` those into one row for each
request, and `requests` the rows into the capture's requests.
"""
