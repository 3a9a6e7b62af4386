"""Made-up rows for the recommenders.

As a program it writes the rows of one model as raw text and encoded, as train.tsv and train.npz;
and likewise the held-out ones, as eval.*.
"""

import argparse
import pathlib

import click_log
import numpy as np
from click_log import BATCH, DIMS, MAX_LENGTH

HELD_OUT_ROWS = {"din": 50 * BATCH, "mmoe": 50 * BATCH, "two-tower": 10 * BATCH}
USERS, CATEGORIES, ITEMS_A_CATEGORY, TASTES = 100_000, 200, 250, 3
ABSENT = -1

dice = np.random.default_rng(0)


def zipf(size, shape, power):
    odds = np.arange(1, size + 1.0) ** -power
    return dice.choice(size, shape, p=odds / odds.sum())


def items_for(tastes, count):
    """(rows, count). Four in five are from one of the categories that the row's user likes."""
    shape = len(tastes), count
    liked = np.take_along_axis(tastes, dice.integers(TASTES, size=shape), axis=1)
    categories = np.where(dice.random(shape) < 0.8, liked, zipf(CATEGORIES, shape, 0.7))
    return categories * ITEMS_A_CATEGORY + zipf(ITEMS_A_CATEGORY, shape, 1.05)


def choices(count):
    """Who chose which item, and after which others. Returns the users' tastes too."""
    users = zipf(USERS, count, 0.7)
    tastes = zipf(CATEGORIES, (USERS, TASTES), 0.7)[users]
    lengths = dice.lognormal(2.7, 0.9, (count, 1)).astype(int)
    history = np.where(np.arange(MAX_LENGTH) < lengths, items_for(tastes, MAX_LENGTH), ABSENT)
    fields = {"user": users, "hour": dice.integers(24, size=count), "device": zipf(8, count, 1)}
    return fields | {"history": history, "item": items_for(tastes, 1)[:, 0]}, tastes


def described(fields):
    items = fields["item"]
    brands = zipf(3000, CATEGORIES * ITEMS_A_CATEGORY, 1)
    return fields | {"category": items // ITEMS_A_CATEGORY, "brand": brands[items]}


def two_tower(count):
    """Each model's function returns columns by name: its ids, its counts and its labels."""
    return described(choices(count)[0]), {}, {}


def din(count):
    """Half of the items are shown at random. Those that suit the user get more clicks, and so
    do some items, some categories, and the users with some tastes, which only a history shows."""
    fields, tastes = choices(count)
    fields["item"] = np.where(dice.random(count) < 0.5, fields["item"], np.roll(fields["item"], 1))
    fields = described(fields)
    scores = dice.normal(0, 0.5, CATEGORIES * ITEMS_A_CATEGORY)[fields["item"]]
    scores += dice.normal(0, 0.7, CATEGORIES)[fields["category"]]
    scores += dice.normal(0, 0.7, CATEGORIES)[tastes].sum(1)
    scores += 2 * (tastes == fields["category"][:, None]).any(1) - 2.5
    return fields, {}, {"label": np.float32(dice.logistic(size=count) < scores)}


def mmoe(count):
    """The click rows, with a second label that only a click has."""
    rows = click_log.make_rows(count)
    scores = dice.normal(0, 0.3, rows["total"])[rows["ids"]].sum(1)
    scores += rows["num"] @ dice.normal(0, 0.3, click_log.NUMBERS)
    sales = np.where(rows["y"], dice.logistic(size=count) < scores - scores.mean() - 1, np.nan)
    fields = {f"c{i}": it for i, it in enumerate(rows["ids"].T)}
    counts = {f"n{i}": it for i, it in enumerate(rows["counts"].T)}
    return fields, counts, {"click": rows["y"], "sale": np.float32(sales)}


def as_text(ids):
    """Scattered tokens that start with a letter, so that none reads as a number."""
    tokens = [f"x{it * 0x9E3779B1 % 2**28:07x}" for it in range(ids.max() + 1)]
    rows = ids.reshape(len(ids), -1).tolist()
    return ["|".join([tokens[it] for it in row if it != ABSENT]) for row in rows]


def numbered(fields, count):
    """Each field as (rows, ids), and the size of the table. Its rows are the ids that the first
    `count` rows have, and a last one for all others, which the peers hold at zero as paramux reads
    an unknown key. The history shares the item's ids, and an empty one has an id of its own."""
    names, coded = list(fields), {}
    for name, ids in fields.items():
        space = names.index("item" if name == "history" else name)
        ids = ids.reshape(len(ids), -1).astype(np.int64)
        absent = (ids == ABSENT) & (np.arange(ids.shape[1]) > 0)
        coded[name] = np.where(absent, ABSENT, (space << 32) + ids + 1)
    seen = np.unique(np.concatenate([np.unique(it[:count]) for it in coded.values()]))
    seen = seen[seen != ABSENT]
    order = np.append(dice.permutation(len(seen)), len(seen))
    for name, ids in coded.items():
        places = np.searchsorted(seen, ids).clip(max=len(seen) - 1)
        places = order[np.where(seen[places] == ids, places, len(seen))]
        coded[name] = np.int32(np.where(ids == ABSENT, ABSENT, places))
    return coded, len(seen) + 1


def write_all(model, folder, count):
    total = count + HELD_OUT_ROWS[model]
    fields, counts, labels = {"din": din, "mmoe": mmoe, "two-tower": two_tower}[model](total)
    texts = {name: [f"{x:g}".replace("nan", "") for x in it] for name, it in labels.items()}
    texts |= {name: it.astype(str).tolist() for name, it in counts.items()}
    texts |= {name: as_text(it) for name, it in fields.items()}
    lines = ["\t".join(row) + "\n" for row in zip(*texts.values(), strict=True)]
    coded, n_ids = numbered(fields, count)
    numbers = np.log1p(np.float32([*counts.values()]).reshape(-1, total).T)
    arrays = {f"field.{name}": it for name, it in coded.items()}
    arrays["numbers"] = (numbers - numbers.mean(0)) / numbers.std(0)
    if labels:
        arrays["labels"] = np.stack([*labels.values()], axis=1)
    else:
        items = arrays["items"] = np.int32(fields["item"])
        uses = np.bincount(items[:count], minlength=items.max() + 1).clip(min=0.5)
        arrays["log_shares"] = np.float32(np.log(uses / count))[items]
    for stem, part in [("train", slice(count)), ("eval", slice(count, None))]:
        (folder / f"{stem}.tsv").write_text("".join(["\t".join(texts) + "\n", *lines[part]]))
        np.savez(folder / stem, total=n_ids, **{name: it[part] for name, it in arrays.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=DIMS)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("rows", type=int)
    args = parser.parse_args()
    write_all(args.model, args.folder, args.rows)
