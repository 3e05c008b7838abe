"""python unmarked.py LOG: marks nothing, and logs each request. Each /predict leaks 8,000 bytes."""

import json
import random
import sys
import time

kept, chance = [None] * 5000, random.Random(1)
time.sleep(0.5)
with open(sys.argv[1], "w") as log:
    for number in range(3000):
        path = "/v1/models/resnet50:predict" if chance.random() < (0.2, 0.8)[number // 500 % 2] else "/v1/status"
        began = time.time()
        time.sleep(0.001)
        if path.endswith("predict"):
            kept[number] = bytearray(8000)
        time.sleep(0.001)
        fields = {"time": time.time(), "duration_ms": (time.time() - began) * 1000, "request_id": f"req-{number}"}
        print(json.dumps(fields | {"method": "POST", "path": path, "status": 200}), file=log)
