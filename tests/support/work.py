"""A program of a job under test: `work.py SECONDS [THREADS [NEXT...]]`. Copies have other names.

It works for that long, adds its name and CPU time to the file $TRUTH, and then executes NEXT.
"""

import hashlib
import os
import sys
import threading
import time

BLOCK = bytes(1 << 20)  # hashing this much releases the GIL


def work(until):
    while time.monotonic() < until:
        hashlib.sha1(BLOCK)


seconds, threads, *following = [*sys.argv[1:], "1"][: max(len(sys.argv) - 1, 2)]
until = time.monotonic() + float(seconds)
others = [threading.Thread(target=work, args=[until]) for _ in range(int(threads) - 1)]
for thread in others:
    thread.start()
work(until)
for thread in others:
    thread.join()
used = time.process_time()
with open(os.environ.get("TRUTH", os.devnull), "a") as truth:
    print(os.path.basename(sys.argv[0]), used - float(os.environ.get("BEFORE", 0)), file=truth)
if following:
    os.execve(following[0], following, os.environ | {"BEFORE": str(used)})
os._exit(0)
