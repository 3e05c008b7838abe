"""python tenants.py CASE LOG: marked requests from four tenants, and a log of them as JSON Lines."""

import json
import random
import sys
import time

import leakblame

CASE, AUDIT, draw = sys.argv[1], [], random.Random(3)
LEAKS = {
    "tenant": lambda row: row["tenant"] == "acme" and row["pooling"] == "max",
    "tokens": lambda row: row["tokens"] > 4000,
    "all": lambda row: True,
    "failures": lambda row: row["status"] == 500,
    "late": lambda row: row["release"] == "second",
    "peak": lambda row: False,
}


def embed(row):
    states = bytearray(40_000)
    if LEAKS[CASE](row):
        AUDIT.append(states)
    if CASE == "peak" and row["pooling"] == "cls":
        bytearray(b"x") * (100 << 20)


with open(sys.argv[2], "w") as log:
    for number in range(2000):
        route = "/health" if number % 3 == 0 else "/embed"
        row = {"request_id": f"req-{number}", "method": "POST", "path": route, "status": 200}
        row["release"] = "second" if number > 1000 else "first"
        if route == "/embed":
            tenant = draw.choice(["acme", "globex", "initech", "hooli"])
            row |= {"tenant": tenant, "authorization": f"Bearer {tenant}-s3cr3t", "prompt": f"{tenant}'s own words"}
            row["pooling"] = "cls" if number % 300 == 1 else draw.choice(["max", "mean"])
            row |= {"tokens": draw.randrange(1, 6000), "status": draw.choice([200, 200, 200, 500])}
        with leakblame.request(row["request_id"], f"POST {route}") as marked:
            embed(row) if route == "/embed" else None
            marked.fail() if row["status"] == 500 else None
            time.sleep(0.0002)
        print(json.dumps({"time": time.time(), **row}), file=log)
