"""How a peer is timed, and how it hands over its figures."""

import json
import os
import time

CORES = len(os.sched_getaffinity(0))


def rate_of(work, items, warm_up, finish=lambda: None):
    """Calls work(item) on each, and returns the items a second after the first `warm_up`.
    finish() waits for whatever work has only queued."""
    for item in items[:warm_up]:
        work(item)
    finish()
    start = time.perf_counter()
    for item in items[warm_up:]:
        work(item)
    finish()
    return (len(items) - warm_up) / (time.perf_counter() - start)


def report(**figures):
    print(json.dumps(figures), flush=True)
