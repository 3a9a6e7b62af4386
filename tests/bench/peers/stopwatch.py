"""How a peer is timed, and how it hands over its figures."""

import json
import os
import time

CORES = len(os.sched_getaffinity(0))


def rate_of(work, items, warm_up):
    """Calls work(item) on each, and returns the items a second after the first `warm_up`."""
    for item in items[:warm_up]:
        work(item)
    start = time.perf_counter()
    for item in items[warm_up:]:
        work(item)
    return (len(items) - warm_up) / (time.perf_counter() - start)


def report(**figures):
    print(json.dumps(figures), flush=True)
