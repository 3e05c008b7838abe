"""python prober.py probe|unseen|workers: kills a program that it started, as ollama does; or one of two alike."""

import signal
import subprocess
import sys
import time

if sys.argv[1] == "unseen":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody gets the status, as under a parent in Go
children = [subprocess.Popen(["sleep", "3"]) for _ in range(2 if sys.argv[1] == "workers" else 1)]
time.sleep(0.7)
children[0].kill()
for child in children:
    child.wait()
time.sleep(1)
