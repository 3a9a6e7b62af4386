"""Runs every check of a GPU, and counts those that passed, failed and were skipped.

The exit status is 0 if none failed on a GPU, 1 if any failed, and 3 if none failed but there was
no GPU, as in a rehearsal."""

import argparse
import collections
import os
import pathlib
import re
import signal
import sys
import tempfile
import time

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "bench"))
SCRATCH = tempfile.TemporaryDirectory(prefix="paramux-gpu-check-")
os.environ["XDG_CONFIG_HOME"] = SCRATCH.name
os.environ.setdefault("PARAMUX_BENCH", SCRATCH.name)  # the benchmark reads these as it is imported
for variable in os.environ.keys() & {"PARAMUX_BENCH", "PARAMUX_BIN"}:
    os.environ[variable] = os.path.abspath(os.environ[variable])

import processes  # noqa: E402, F401 - first, as it puts tests/e2e on the path

# isort: split
import correctness  # noqa: E402
import machine  # noqa: E402
import sanitizer  # noqa: E402
import speed  # noqa: E402
from outcome import Skipped  # noqa: E402

NO_GPU = 3


def read_arguments():
    parser = argparse.ArgumentParser(prog="gpu-check.sh", description=__doc__)
    parser.add_argument(
        "--device",
        choices=["cuda", "test"],
        default="cuda",
        help="test rehearses without a GPU: on the simulated device, at tiny sizes",
    )
    parser.add_argument(
        "--only", type=re.compile, default="", metavar="REGEX", help="skip the other checks"
    )
    parser.add_argument(
        "--seconds",
        type=int,
        default=570,
        help="after which the remaining checks fail; default: %(default)s",
    )
    return parser.parse_args()


def out_of_time(*_):
    raise TimeoutError("the time ran out; give more --seconds, or choose checks with --only")


def attempt(check, deadline):
    """Runs a check in an empty folder. Returns its outcome, and what there is to say about it."""
    os.chdir(tempfile.mkdtemp(dir=SCRATCH.name))
    try:
        if (left := deadline - time.monotonic()) <= 0:
            out_of_time()
        signal.setitimer(signal.ITIMER_REAL, left)
        try:
            return "passed", check()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except Skipped as reason:
        return "skipped", reason
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}".strip().replace("\n", "\n    ")


def main():
    args = read_arguments()
    deadline = time.monotonic() + args.seconds
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGALRM, out_of_time)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the programs are ended too
    has_gpu = machine.prepare(args.device)

    benchmark = speed.Benchmark(args.device)
    # The sanitizer is last, since its time is the hardest to foresee.
    checks = correctness.checks(args.device) | benchmark.checks() | sanitizer.checks(args.device)
    counts = collections.Counter()
    for name, check in checks.items():
        began = time.monotonic()
        if args.device == "cuda" and not has_gpu:
            outcome, detail = "skipped", "there is no GPU"
        elif not args.only.search(name):
            outcome, detail = "skipped", "--only leaves it out"
        else:
            outcome, detail = attempt(check, deadline)
        counts[outcome] += 1
        print(f"{outcome:7} {time.monotonic() - began:3.0f} s  {name}: {detail}")

    if any(benchmark.turns.values()):
        print(f"\n{benchmark.markdown()}\n")
    print(", ".join(f"{counts[it]} {it}" for it in ("passed", "failed", "skipped")))
    return 1 if counts["failed"] else 0 if has_gpu else NO_GPU


if __name__ == "__main__":
    with SCRATCH:
        sys.exit(main())
