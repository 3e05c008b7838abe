"""Reproduces duckdb/duckdb-python#224."""

import time

import duckdb

TEMPLATE = "Dear customer {0}, your statement for account {0:08d} is ready to view. "


def render_letter(customer):
    return TEMPLATE.format(customer) * 25


def letter_volume(first):
    with duckdb.connect() as db:
        db.create_function("render_letter", render_letter, ["BIGINT"], "VARCHAR")
        query = "SELECT sum(length(render_letter(id))) FROM range(?, ?) AS customers(id)"
        return db.execute(query, [first, first + 600]).fetchone()[0]


total = 0
for batch in range(150):
    total += letter_volume(batch * 600)
    time.sleep(0.04)
print(total, "characters")
