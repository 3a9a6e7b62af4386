"""The public data sets on which the recommenders are judged, each as train.* and eval.*.

Usage: recommender_sets.py NAME FOLDER. They are read from $PARAMUX_TEST_DATA.
"""

import pathlib
import shutil
import sys

import pandas as pd
import quality_sets
from quality_sets import dice, public, with_negatives


def purchases():
    """Each of Beauty's purchases, with all of the user's earlier ones as its history."""
    lines = [line.split() for line in public("beauty/Beauty.txt").read_text().splitlines()]
    rows = [
        (user, "|".join(items[:place]), item)
        for user, *items in lines
        for place, item in enumerate(items)
    ]
    return pd.DataFrame(rows, columns=["user_id", "history", "item_id"])


def without_last(rows):
    """Holds out each user's last row."""
    earlier = rows.duplicated("user_id", keep="last")
    return rows[earlier], rows[~earlier]


def beauty_pairs():
    """A user's first purchase has an empty history."""
    return without_last(purchases())


def beauty_clicks():
    """Each purchase, and the same user and history with a drawn item that the user never bought."""
    rows = purchases()
    return [with_negatives(part, rows) for part in without_last(rows)]


def lastfm_pairs():
    """The plays have no times, so one artist of each user is held out at random."""
    plays = pd.read_csv(public("lastfm/user_artists.dat"), sep="\t", usecols=[0, 1])
    plays.columns = ["user_id", "item_id"]
    return without_last(plays.iloc[dice.permutation(len(plays))])


def census_labels():
    """The two labels of Ma and others' first group. The marital status is no longer an input."""
    return [
        part.drop(columns=["c7", "label"]).assign(
            income=part["label"], never_married=(part["c7"] == "Never married").astype(int)
        )
        for part in quality_sets.census()
    ]


TABLES = {
    "beauty-clicks": beauty_clicks,
    "beauty-pairs": beauty_pairs,
    "lastfm-pairs": lastfm_pairs,
    "census-labels": census_labels,
}

if __name__ == "__main__":
    chosen, folder = sys.argv[1], pathlib.Path(sys.argv[2])
    if chosen == "rank":  # paramux reads it as it is published
        shutil.copyfile(public("rank/rank.train"), folder / "train.libsvm")
        shutil.copyfile(public("rank/rank.test"), folder / "eval.libsvm")
    else:
        for stem, part in zip(("train", "eval"), TABLES[chosen](), strict=True):
            part.to_csv(folder / f"{stem}.csv", index=False)
