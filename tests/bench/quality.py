"""Sets the held-out loss of paramux's defaults, and of its tuner, beside that of other libraries'
defaults. scikit-learn scores every side's predictions."""

import argparse
import contextlib
import os
import pathlib
import statistics
import sys
import tempfile
import time

from processes import watch  # first, as it puts tests/e2e on the path

# isort: split
import numpy as np
import pandas as pd
from compare import describe_machine
from harness import command
from sides import PEERS, TUNED_ALLOCATOR, data, printed
from sklearn import metrics

PUBLIC = ["criteo", "adult", "a9a", "census", "lastfm", "beauty"]
GENERATED = ["ratings", "dense", "apps"]
OTHERS = {"LightGBM": "lightgbm", "scikit-learn": "linear", "PyTorch DeepFM": "deepfm"}


def require_public_data(parser):
    """Makes the folder's name hold after a change of the working folder."""
    if "PARAMUX_TEST_DATA" not in os.environ:
        parser.error("PARAMUX_TEST_DATA does not name the folder of public data sets")
    os.environ["PARAMUX_TEST_DATA"] = str(pathlib.Path(os.environ["PARAMUX_TEST_DATA"]).resolve())


def folder_of(name, script="quality_sets.py"):
    words = [sys.executable, "-B", PEERS / script, name]
    return data(f"quality-{name}", lambda part: watch([*words, part]))()


def run_peer(name, folder, seed, script="quality_peers.py"):
    words = [sys.executable, "-B", PEERS / script, name, folder, seed]
    seconds = printed(words, TUNED_ALLOCATOR)["seconds"]
    return np.loadtxt("predictions.txt"), seconds


def run_paramux(words, folder, seed):
    """It never sees the held-out rows before it predicts them."""
    ending = "libsvm" if (folder / "train.libsvm").exists() else "csv"
    job = ["--data", folder / f"train.{ending}", "--seed", seed, "--out", "run", "--overwrite"]
    start = time.perf_counter()
    watch(command(*words, *job))
    with open("predictions.txt", "w") as file:
        scoring = command("predict", "--from", "run", "--data", folder / f"eval.{ending}")
        watch(scoring, stdout=file)
    return np.loadtxt("predictions.txt", delimiter=","), time.perf_counter() - start


def measure(name, side, seeds):
    """The mean loss and the median time."""
    folder = folder_of(name)
    labels = pd.read_csv(folder / "eval.csv")["label"]
    loss_of = metrics.log_loss if labels.nunique() == 2 else metrics.mean_squared_error
    turns = [side(folder, seed) for seed in seeds]
    loss = statistics.mean(loss_of(labels, predicted) for predicted, _ in turns)
    return loss, statistics.median(seconds for _, seconds in turns)


def print_row(name, args):
    seeds = range(args.turns)
    found = [measure(name, lambda *on, it=it: run_peer(it, *on), seeds) for it in OTHERS.values()]
    lowest = min(loss for loss, _ in found)
    found.append(measure(name, lambda *on: run_paramux(["train"], *on), seeds))
    found.append(
        measure(name, lambda *on: run_paramux(["tune", "--budget", args.budget], *on), [0])
    )
    cells = [f"{loss:.4f} in {seconds:.1f} s" for loss, seconds in found]
    cells += [f"{loss / lowest - 1:+.1%}" for loss, _ in found[-2:]]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="bench.sh quality", description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(PUBLIC + GENERATED))
    parser.add_argument("--turns", type=int, default=3, help="seeds, but for tune; default: 3")
    parser.add_argument("--budget", default="1m", help="of tune; default: %(default)s")
    args = parser.parse_args()
    names = args.sets or PUBLIC + GENERATED
    if set(names) & set(PUBLIC):
        require_public_data(parser)
    if unknown := set(names) - set(PUBLIC + GENERATED):
        parser.error(f"there is no set named {min(unknown)}")
    heads = ["Data", *OTHERS, "`train`", "`tune`", "`train` over best peer", "`tune` over it"]
    print(f"On {describe_machine()}.\n\n| {' | '.join(heads)} |\n|{' --- |' * len(heads)}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in names:
            print_row(name, args)


if __name__ == "__main__":
    main()
