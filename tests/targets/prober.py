"""python prober.py probe|workers: starts a program and kills it, as ollama does its GPU probe; or one of two alike."""

import subprocess
import sys
import time

children = [subprocess.Popen(["sleep", "3"]) for _ in range(1 if sys.argv[1] == "probe" else 2)]
time.sleep(0.7)
children[0].kill()
for child in children:
    child.wait()
time.sleep(1)
