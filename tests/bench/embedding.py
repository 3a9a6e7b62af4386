"""A PyTorch DeepFM on a paramux server, against the same on a hand-written PyTorch RPC server.

The sides take turns on the same cores, with one PyTorch thread and with one for each core, and each
counts at its better setting. This Python needs torch and paramux, and paramux-server on the PATH.
"""

import argparse
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

import numpy as np
from peers import workload

PEERS = pathlib.Path(__file__).resolve().parent / "peers"
SIDES = {
    "PyTorch RPC": ["torch_rpc.py"],
    "paramux": ["torch_paramux.py"],
    "paramux, prefetch": ["torch_paramux.py", "--prefetch"],
}


def measure(side, rows, threads, seconds):
    script, *flags = SIDES[side]
    words = [
        sys.executable,
        PEERS / script,
        rows,
        *flags,
        "--threads",
        threads,
        "--seconds",
        seconds,
    ]
    environment = os.environ | workload.TUNED_ALLOCATOR
    environment["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def compare(rows, turns, seconds):
    thread_counts = sorted({1, len(os.sched_getaffinity(0))})
    rates = {(side, threads): [] for side in SIDES for threads in thread_counts}
    for _ in range(turns):
        for (side, threads), found in rates.items():
            found.append(measure(side, rows, threads, seconds))
    peer = max(statistics.median(rates["PyTorch RPC", threads]) for threads in thread_counts)
    for (side, threads), found in rates.items():
        median = statistics.median(found)
        spread = f"({min(found):.0f} to {max(found):.0f})"
        print(f"{side:18} {threads} threads {median:7.0f} rows/s {spread}  {median / peer:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", help="an .npz file as from workload.make_rows; default: made up")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = args.rows or f"{scratch}/rows.npz"
        if not args.rows:
            np.savez(rows, **workload.make_rows(1_000_000))
        compare(rows, args.turns, args.seconds)


if __name__ == "__main__":
    main()
