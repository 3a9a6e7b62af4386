"""Made-up rows of Criteo's shape, and the settings that every side trains on them with.

As a program it writes the same rows as raw text, in Vowpal Wabbit's format and encoded, as
train.tsv, train.vw and train.npz; and likewise the held-out ones, as eval.*.
"""

import argparse
import pathlib

import numpy as np

FIELDS, NUMBERS, FACTORS = 26, 13, 16
ROW = FACTORS + 1  # an id's factors, and then its linear weight
BATCH, RATE, ACCUMULATOR = 1024, 0.01, 1e-5
FACTOR_LIMIT = 0.01732
CROSS_LAYERS, CROSS_RANK = 2, 64  # of dcn
HIDDEN, EXPERTS, TEMPERATURE, MAX_LENGTH = (64, 32), 4, 0.1, 50  # of the recommenders
DIMS = {"din": 16, "mmoe": 16, "two-tower": 64}
# With ACCUMULATOR their ids hardly move in one pass, and equal losses would show little.
LOW_ACCUMULATOR = 1e-8
HELD_OUT_ROWS = 100 * BATCH


def make_rows(count, largest_field=2_000_000):
    """Ids from 0 to `total` that follow Zipf's law, counts, and labels from a linear model.

    `num` is the counts as paramux scales them."""
    dice = np.random.default_rng(0)
    columns, total = [], 0
    for size in np.geomspace(4, largest_field**1.15, FIELDS).clip(max=largest_field).astype(int):
        odds = np.arange(1, size + 1) ** -1.05
        drawn = dice.choice(size, count, p=odds / odds.sum())
        seen, ranks = np.unique(drawn, return_inverse=True)
        columns.append(np.int32(total + dice.permutation(len(seen))[ranks]))
        total += len(seen)
    ids, counts = np.stack(columns, axis=1), np.int32(dice.lognormal(1, 1.2, (count, NUMBERS)))
    numbers = np.log1p(counts, dtype=np.float32)
    numbers = (numbers - numbers.mean()) / numbers.std()
    scores = dice.normal(0, 0.3, total)[ids].sum(1) + numbers @ dice.normal(0, 0.2, NUMBERS)
    labels = dice.logistic(size=count) < scores - scores.mean() - 1.4
    return {"ids": ids, "counts": counts, "num": numbers, "y": np.float32(labels), "total": total}


def log_odds(rows):
    """Where a model's bias starts."""
    share = float(rows["y"].mean())
    return np.log(share / (1 - share))


def write_lines(path, form, *columns):
    with open(path, "w") as file:
        for at in range(0, len(columns[0]), HELD_OUT_ROWS):
            block = np.column_stack(
                [column[at : at + HELD_OUT_ROWS].astype(object) for column in columns]
            )
            file.writelines(form % tuple(row) for row in block.tolist())


def write_texts(stem, rows, with_vw):
    tokens = rows["ids"].astype(np.uint32) * np.uint32(0x9E3779B1)  # odd, so they stay distinct
    criteo = "%d" + "\t%d" * NUMBERS + "\t%08x" * FIELDS + "\n"
    write_lines(f"{stem}.tsv", criteo, rows["y"], rows["counts"], tokens)
    if not with_vw:
        return
    named = "".join(f" {chr(ord('a') + i)}:%.2f" for i in range(NUMBERS))
    vw = "%d |n" + named + " |c" + " %08x" * FIELDS + "\n"
    write_lines(f"{stem}.vw", vw, 2 * rows["y"] - 1, rows["num"], tokens)


def write_all(folder, count, held_out, with_vw):
    """The encoded ids number those that training sees. All others are the last id, whose row the
    peers hold at zero, as paramux reads an unknown key."""
    rows = make_rows(count + held_out)
    seen = np.zeros(rows.pop("total"), bool)
    seen[rows["ids"][:count]] = True
    renamed = np.where(seen, np.cumsum(seen) - 1, seen.sum()).astype(np.int32)
    for name, share in [("train", slice(count)), ("eval", slice(count, None))]:
        part = {key: column[share] for key, column in rows.items()}
        write_texts(folder / name, part, with_vw)
        encoded = {"ids": renamed[part["ids"]], "num": part["num"], "y": part["y"]}
        np.savez(folder / f"{name}.npz", total=seen.sum() + 1, **encoded)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("rows", type=int)
    parser.add_argument("--held-out", type=int, default=HELD_OUT_ROWS, metavar="ROWS")
    parser.add_argument("--no-vw", action="store_true", help="leave out Vowpal Wabbit's files")
    args = parser.parse_args()
    write_all(args.folder, args.rows, args.held_out, not args.no_vw)
