"""python odd_parent.py HOW COMMAND...: becomes the command, with the usual inheritance or with all of it changed."""

import os
import resource
import signal
import sys

ODD = sys.argv[1] == "odd"
for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD, signal.SIGINT, signal.SIGHUP, signal.SIGTTOU):
    signal.signal(number, signal.SIG_IGN if ODD else signal.SIG_DFL)
if ODD:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM, signal.SIGPROF])
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
    resource.setrlimit(resource.RLIMIT_STACK, (3 << 20, 9 << 20))
    os.umask(0o027)
    os.nice(3)
    os.dup2(os.open(os.devnull, os.O_WRONLY | os.O_APPEND), 7)
    os.close(0)
    os.environ.update({"LISTEN_PID": str(os.getpid()), "not a name": "kept"})
os.execv(sys.argv[2], sys.argv[2:])
