"""DeepFM from raw text against a tuned PyTorch script, in turns on the same cores.

PEERS is a folder with gen_criteo.py and torch_deepfm.py; this Python needs torch and numpy.
"""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

WORKER = pathlib.Path(__file__).resolve().parents[2] / "build/bin/paramux-worker"
JOB = "--model deepfm --dim 16 --hidden 64,32 --buckets 0 --batch-size 1024 --optimizer adagrad"
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
    "MALLOC_ARENA_MAX": "1",
}


def run(*words, **options):
    return subprocess.run(
        [str(word) for word in words], check=True, capture_output=True, text=True, **options
    )


def paramux(data, *launcher):
    """Rows a second over one pass, from the first byte read; and the peak memory in MB."""
    out = data.parent / "run"
    done = run(
        "time",
        "-f",
        "%M",
        *launcher,
        WORKER,
        "train",
        "--data",
        data,
        *JOB.split(),
        "--epochs",
        1,
        "--out",
        out,
        "--overwrite",
    )
    summary = json.loads((out / "summary.json").read_text())
    return summary["rows_trained"] / summary["train_seconds"], int(done.stderr.split()[-1]) / 1024


def pytorch(peers, data, threads):
    script = [sys.executable, peers / "torch_deepfm.py", data, "--hidden", "64-32"]
    return float(
        run(*script, "--threads", threads, env=os.environ | TUNED_ALLOCATOR).stdout.split()[-1]
    )


def compare(peers, data, turns):
    mpirun = ["mpirun", "-n", 2, "--bind-to", "none", "--oversubscribe"] + [
        "--allow-run-as-root"
    ] * (os.geteuid() == 0)
    sides = {
        "PyTorch": lambda: pytorch(peers, data.with_suffix(".npz"), len(os.sched_getaffinity(0))),
        "paramux": lambda: paramux(data)[0],
        "paramux, mpirun -n 2": lambda: paramux(data, *mpirun)[0],
    }
    rates = {name: [] for name in sides}
    for _ in range(turns):
        for name, measure in sides.items():
            rates[name].append(measure())
    for name, found in rates.items():
        median = statistics.median(found)
        ratio = median / statistics.median(rates["PyTorch"])
        print(f"{name:22}{median:9.0f} rows/s ({min(found):.0f} to {max(found):.0f})  {ratio:.2f}x")


def show_memory(data):
    """The same rows over and over, so that the table keeps its size while the file grows."""
    with data.open() as file:
        rows = "".join(line for line, _ in zip(file, range(200000), strict=False))
    longer = data.with_name("repeated.tsv")
    for copies in (1, 10):
        longer.write_text(rows * copies)
        size_mb = longer.stat().st_size >> 20
        print(f"peak memory for a file of {size_mb} MB: {paramux(longer)[1]:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", metavar="PEERS", type=pathlib.Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = pathlib.Path(scratch, "clicks.tsv")
        run(sys.executable, args.peers / "gen_criteo.py", data.with_suffix(""), "--rows", args.rows)
        compare(args.peers, data, args.turns)
        show_memory(data)


if __name__ == "__main__":
    main()
