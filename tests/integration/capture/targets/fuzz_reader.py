"""python fuzz_reader.py CAPTURE FIRST_SEED COUNT: damages copies of a capture, and reports on each under caps."""

import json
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
from pathlib import Path

from leakblame import LeakblameError
from leakblame.analyze.analysis import Analysis
from leakblame.capture.opening import open_capture
from leakblame.report import document, page, sizing

WORDS = [0, 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1, 0x7FF8000000000000, 0x7FC000007F800000]
VALUES = [b"null", b"-1", b"0", b"1e999", b"NaN", b"[]", b"{}", b'"x"', b"[[]]", b"9" * 30, b"0.5"]


def damage(data, chance):
    way, at = chance.randrange(4), chance.randrange(len(data))
    if way == 0:
        return data[:at]
    if way == 1:
        return data[:at] + chance.randbytes(size := chance.choice([1, 8, 500])) + data[at + size :]
    if data.startswith(b"{"):
        for _ in range(chance.choice([1, 5])):
            found = chance.choice(list(re.finditer(rb'-?\d+(\.\d+)?|null|"[^"]*"', data)))
            data = data[: found.start()] + chance.choice(VALUES) + data[found.end() :]
        return data
    data = bytearray(data)
    used = [at for at in range(0, len(data) - 8, 8) if any(data[at : at + 8])]
    for at in chance.sample(used[:24] if way == 2 else used, chance.choice([1, 3 if way == 2 else 20])):
        struct.pack_into("<Q", data, at, chance.choice([*WORDS, chance.getrandbits(64)]))
    return data


def main(capture, first, count):
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    reports = 0
    for seed in range(first, first + count):
        print("seed", seed, file=sys.stderr)
        signal.alarm(20)
        chance = random.Random(seed)
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(capture, folder, dirs_exist_ok=True)
            file = chance.choice(sorted(path for path in Path(folder).rglob("*") if path.is_file()))
            file.write_bytes(damage(file.read_bytes(), chance))
            try:
                analyses = [Analysis(open_capture(Path(folder)))]
                built = document.build(analyses)
                json.dumps(built, allow_nan=False)
                page.report(analyses, built)
                json.dumps(sizing.answer(analyses[0], limit=1 << 30), allow_nan=False)
                reports += 1
            except LeakblameError:
                pass
    print(reports, count - reports)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
