"""Sets each recommender with paramux's defaults beside what it has to beat on public data. No
figure is paramux's own: scikit-learn scores its predictions, and its lists are counted here."""

import argparse
import contextlib
import statistics
import tempfile

from processes import watch  # first, as it puts tests/e2e on the path

# isort: split
import numpy as np
import pandas as pd
import tables
from compare import describe_machine
from harness import command
from quality import folder_of, require_public_data, run_paramux, run_peer
from sklearn import datasets, metrics

TOP = 10
HISTORY = "--sequence history --share item_id+history"


def set_named(name):
    return folder_of(name, "recommender_sets.py")


def ours(flags, folder, seed):
    return run_paramux(["train", *flags.split()], folder, seed)[0]


def theirs(name, folder, seed):
    return run_peer(name, folder, seed, "recommender_peers.py")[0]


def din(seed):
    """Each job yields, for one seed: the data, the metric, paramux's figure, the other side, that
    side's figure, and the target."""
    folder = set_named("beauty-clicks")
    labels = pd.read_csv(folder / "eval.csv")["label"]
    found = ours(f"--model din {HISTORY}", folder, seed)
    twin, plain = theirs("din", folder, seed), ours("--model mlp --ignore history", folder, seed)
    for metric, score, targets in [
        ("AUC", metrics.roc_auc_score, ("no lower", "higher")),
        ("log loss", metrics.log_loss, ("no higher", "lower")),
    ]:
        figure = "beauty", metric, score(labels, found)
        yield *figure, "its twin in PyTorch", score(labels, twin), targets[0]
        yield *figure, "`mlp` without the history", score(labels, plain), targets[1]


def two_tower(seed):
    """Both sides choose among all items, and keep those that a user has had."""
    for name, flags in [("beauty", HISTORY), ("lastfm", "")]:
        folder = set_named(f"{name}-pairs")
        train, held = (pd.read_csv(folder / f"{stem}.csv") for stem in ("train", "eval"))
        pd.concat([train, held])["item_id"].drop_duplicates().to_csv("items.csv", index=False)
        job = ["--model", "two-tower", "--item", "item_id", *flags.split(), "--seed", seed]
        watch(command("train", "--data", folder / "train.csv", *job, "--out", "run", "--overwrite"))
        held.drop(columns="item_id").to_csv("queries.csv", index=False)
        search = ["--data", "queries.csv", "--items", "items.csv", "--top", TOP]
        with open("lists.csv", "w") as file:
            watch(command("recommend", "--from", "run", *search), stdout=file)
        lists = pd.read_csv("lists.csv", header=None)[1].to_numpy().reshape(len(held), TOP)
        popular = train["item_id"].value_counts().index[:TOP].to_numpy()
        found, plain = (
            (it == held[["item_id"]].to_numpy()).any(1).mean() for it in (lists, popular)
        )
        yield name, f"recall@{TOP}", found, "the most popular items", plain, "twice"


def mmoe(seed):
    folder, names = set_named("census-labels"), ["income", "never_married"]
    held = pd.read_csv(folder / "eval.csv")
    together = ours(f"--model mmoe --labels {','.join(names)}", folder, seed)
    for name, other, found in zip(names, reversed(names), together.T, strict=True):
        alone = ours(f"--label {name} --ignore {other}", folder, seed)
        found, alone = (metrics.roc_auc_score(held[name], it) for it in (found, alone))
        yield "census", f"AUC of {name}", found, "that label alone", alone, "at most 0.003 lower"


def mean_ndcg(grades, queries, scores):
    """With gains of 2^grade - 1, over the queries that have any."""
    groups = [queries == it for it in np.unique(queries[grades > 0])]
    return np.mean(
        [metrics.ndcg_score([2 ** grades[it] - 1], [scores[it]], k=TOP) for it in groups]
    )


def rank(seed):
    folder = set_named("rank")
    _, *held = datasets.load_svmlight_file(folder / "eval.libsvm", query_id=True)
    found = mean_ndcg(*held, ours("--task rank", folder, seed))
    other = mean_ndcg(*held, theirs("ranker", folder, seed))
    yield "rank", f"NDCG@{TOP}", found, "LGBMRanker", other, "no lower"


JOBS = {"din": din, "two-tower": two_tower, "mmoe": mmoe, "rank": rank}
TARGETS = {
    "no lower": lambda found, other: found >= other,
    "higher": lambda found, other: found > other,
    "no higher": lambda found, other: found <= other,
    "lower": lambda found, other: found < other,
    "twice": lambda found, other: found >= 2 * other,
    "at most 0.003 lower": lambda found, other: found >= other - 0.003,
}


def with_range(figures):
    mean, least, most = (f"{it(figures):.4f}" for it in (statistics.mean, min, max))
    return mean if least == most else f"{mean} ({least} to {most})"


def rows_of(job, n_seeds):
    for turns in zip(*(list(JOBS[job](seed)) for seed in range(n_seeds)), strict=True):
        data, metric, _, against, _, target = turns[0]
        found, other = ([turn[at] for turn in turns] for at in (2, 4))
        met = TARGETS[target](statistics.mean(found), statistics.mean(other))
        figures = [with_range(found), against, with_range(other)]
        yield [f"`{job}`", data, metric, *figures, target, "met" if met else "missed"]


def main():
    parser = argparse.ArgumentParser(prog="bench.sh recommenders", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)}. Default: all")
    parser.add_argument("--turns", type=int, default=5, help="seeds; default: 5")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job named {min(unknown)}")
    require_public_data(parser)
    head = ["Job", "Data", "Metric", "paramux", "Against", "Its figure", "Target", "Verdict"]
    print(f"On {describe_machine()}.\n\n{tables.table(head, [])}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for job in args.jobs or JOBS:
            for row in rows_of(job, args.turns):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
