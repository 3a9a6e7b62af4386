"""Time and memory against the size of the data, a stream of new ids under a cap, and what
half-width rows cost in AUC.

Usage: python3 tests/bench/scale.py TRAIN EVAL, both in Criteo's format. It needs pyarrow."""

import os
import pathlib
import re
import statistics
import sys
import tempfile

from processes import start  # first, as it puts tests/e2e on the path

# isort: split
from harness import Server, command, loops, run, summary, train
from peers.to_parquet import convert

SEEDS = 5


def measure(*job, server_flags=()):
    """One pass against a stand-alone server: its summary, and both sides' peak memory in MB."""
    server = Server(start, *server_flags)
    try:
        job = [*job, "--epochs", 1, "--batch-size", 1024, "--servers", server.endpoint]
        log = run(["time", "-f", "%M", *command("train", *job, "--out", "run", "--overwrite")])
        status = pathlib.Path(f"/proc/{server.process.pid}/status").read_text()
    finally:
        server.kill()
    peaks_kb = int(log.stderr.split()[-1]), int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    return summary(), *(peak * 1024 / 1e6 for peak in peaks_kb)


def ten_times_the_data(training):
    for copies in (10, 100):
        pathlib.Path("long.tsv").write_bytes(training.read_bytes() * copies)
        convert(training, "long.parquet", 2**16, copies)
        for name in ("long.tsv", "long.parquet"):
            turns = [measure("--data", name) for _ in range(3)]
            seconds = statistics.median(result["train_seconds"] for result, _, _ in turns)
            rows, peak = turns[0][0]["rows_trained"], max(turn[1] for turn in turns)
            print(f"{name}, {rows} rows: {seconds:.2f} s, worker {peak:.0f} MB")


def new_ids_for_ever():
    for n_rows in (500_000, 5_000_000):
        with open("new.svm", "w") as file:
            file.writelines(
                f"{i % 2} " + "".join(f"{i}{j}:1 " for j in range(10)) + "\n" for i in range(n_rows)
            )
        job = ["--data", "new.svm", "--model", "fm", "--dim", 8, "--max-rows", 10**6]
        _, _, peak = measure(*job, server_flags=["--max-memory", "200M"])
        most = max(loop["table_rows"] for loop in loops())
        print(f"{10 * n_rows} ids, --max-rows 1000000: at most {most} rows, server {peak:.0f} MB")


def half_rows(training, held_out):
    job = ["--data", training, "--eval", held_out]
    for kind in ("f32", "f16", "bf16"):
        found = [
            train(*job, "--row-type", kind, "--seed", seed)["eval"]["auc"] for seed in range(SEEDS)
        ]
        print(
            f"{kind}: mean AUC {statistics.mean(found):.5f}, by seed", *(f"{a:.4f}" for a in found)
        )


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    training, held_out = (pathlib.Path(name).resolve() for name in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_CONFIG_HOME"] = folder
        ten_times_the_data(training)
        new_ids_for_ever()
        half_rows(training, held_out)


if __name__ == "__main__":
    main()
