"""The data sets of the quality benchmark, each as train.csv and eval.csv with a column `label`.

Usage: quality_sets.py NAME FOLDER. The public ones are read from $PARAMUX_TEST_DATA.
"""

import os
import pathlib
import shutil
import sys

import numpy as np
import pandas as pd

dice = np.random.default_rng(0)


def public(name):
    return pathlib.Path(os.environ["PARAMUX_TEST_DATA"], name)


def split(rows, share=0.2):
    """At random, and leaving both parts in their order."""
    held = dice.random(len(rows)) < share
    return rows[~held], rows[held]


def criteo():
    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    options = {"sep": "\t", "names": names, "dtype": str}
    return [pd.read_csv(public(f"criteo/{part}.tsv"), **options) for part in ("train", "test")]


def incomes(name, positive, **options):
    rows = pd.read_csv(public(name), header=None, skipinitialspace=True, **options)
    label = rows.pop(rows.columns[-1]).str.contains(positive, regex=False)
    return rows.add_prefix("c").assign(label=label.astype(int))


def adult():
    return incomes("adult/adult.data", ">"), incomes("adult/adult.test", ">", skiprows=1)


def census():
    return split(incomes("census/census-income.test.gz", "+").drop(columns="c24"))


def a9a():
    from sklearn.datasets import load_svmlight_file

    parts = [load_svmlight_file(public(f"a9a/{name}"), n_features=123) for name in ("a9a", "a9a.t")]
    return [
        pd.DataFrame(x.toarray().astype(int)).add_prefix("f").assign(label=np.int8(y > 0))
        for x, y in parts
    ]


def with_negatives(positives, known, count=1):
    """The positives, and then as many times `count` rows with an item that the user lacks."""
    drawn = pd.concat([positives] * count)
    drawn["item_id"] = dice.choice(known["item_id"].unique(), len(drawn))
    pairs = ["user_id", "item_id"]
    is_known = drawn.set_index(pairs).index.isin(known.set_index(pairs).index)
    return pd.concat([positives.assign(label=1), drawn[~is_known].assign(label=0)])


def lastfm():
    plays = pd.read_csv(public("lastfm/user_artists.dat"), sep="\t", usecols=[0, 1])
    plays.columns = ["user_id", "item_id"]
    return split(with_negatives(plays, plays))


def beauty():
    """Each user's last item is held out."""
    lines = [line.split() for line in public("beauty/Beauty.txt").read_text().splitlines()]
    pairs = [(user, item) for user, *items in lines for item in items]
    rows = pd.DataFrame(pairs, columns=["user_id", "item_id"])
    earlier = rows.duplicated("user_id", keep="last")
    return with_negatives(rows[earlier], rows), with_negatives(rows[~earlier], rows)


def zipf(size, count, power):
    odds = np.arange(1, size + 1.0) ** -power
    return dice.permutation(size)[dice.choice(size, count, p=odds / odds.sum())]


def ratings():
    """Stars from biases, six hidden factors and noise."""
    count = 400_000
    users, items = zipf(4000, count, 0.5), zipf(2500, count, 0.8)
    taste = (dice.normal(0, 0.5, (4000, 6))[users] * dice.normal(0, 0.5, (2500, 6))[items]).sum(1)
    bias = dice.normal(0, 0.4, 4000)[users] + dice.normal(0, 0.5, 2500)[items]
    stars = np.clip(np.round(2 * (3.5 + bias + taste + dice.normal(0, 0.7, count))) / 2, 0.5, 5)
    return split(pd.DataFrame({"user_id": users, "item_id": items, "label": stars}))


def dense():
    """Twenty numbers, of which twelve count: in products, thresholds and waves."""
    x = dice.normal(size=(120_000, 20)).round(4)
    scores = 1.2 * x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 1.5 * (x[:, 3] > 0.5) * x[:, 4]
    scores += np.abs(x[:, 5]) - 0.8 + 0.6 * x[:, 6] * x[:, 7] * x[:, 8] + 0.5 * x[:, 9]
    scores += np.maximum(x[:, 10], x[:, 11]) - 0.56
    label = np.int8(dice.logistic(size=len(x)) < scores)
    return split(pd.DataFrame(x).add_prefix("x").assign(label=label))


def apps():
    """A log of app use, in which users return to a few favourites, with two drawn negatives for
    each row. Its ids recur hundreds of times."""
    count, n_users, n_items = 96_000, 950, 4000
    users = zipf(n_users, count, 0.8)
    favourites = zipf(n_items, n_users * 150, 0.9).reshape(n_users, -1)
    odds = np.arange(1, 151.0) ** -1.5
    items = favourites[users, dice.choice(150, count, p=odds / odds.sum())]
    rows = pd.DataFrame({"user_id": users, "item_id": items})
    for name, size in [("daytime", 7), ("weekday", 7), ("place", 3), ("weather", 9)]:
        rows[name] = [f"{name}{value}" for value in zipf(size, count, 0.5)]
    rows["paid"] = np.where(dice.random(n_items) < 0.1, "yes", "no")[items]
    cities = zipf(230, n_users, 1)[users]
    rows["city_id"], rows["country_id"] = cities, cities % 80
    return split(with_negatives(rows, rows, 2))


SETS = [criteo, adult, a9a, census, lastfm, beauty, ratings, dense, apps]

if __name__ == "__main__":
    chosen, folder = sys.argv[1], pathlib.Path(sys.argv[2])
    parts = next(make for make in SETS if make.__name__ == chosen)()
    for stem, part in zip(("train", "eval"), parts, strict=True):
        part.to_csv(folder / f"{stem}.csv", index=False)
    if chosen == "a9a":  # paramux reads it as it is published
        shutil.copy(public("a9a/a9a"), folder / "train.libsvm")
        shutil.copy(public("a9a/a9a.t"), folder / "eval.libsvm")
