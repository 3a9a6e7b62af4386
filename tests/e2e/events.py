"""Made-up logs for the recommender jobs, and the flags that train on each."""

import csv
import random

import numpy as np
from harness import command, run, write

HISTORY = ["--sequence", "history", "--share", "item+history"]
SMALL = ["--dim", 4, "--hidden", 8]


def _history(dice, taste):
    """Items of one taste: those whose number leaves it as a remainder of 6."""
    return "|".join(f"i{taste + 6 * dice.randrange(10)}" for _ in range(dice.randrange(7)))


def histories(name, count, seed=0):
    """A click says that the item fits the history."""
    dice, lines = random.Random(seed), ["history,price,item,label"]
    for _ in range(count):
        taste, fits = dice.randrange(6), dice.random() < 0.5
        item = (taste + (not fits) * dice.randrange(1, 6)) % 6 + 6 * dice.randrange(10)
        lines.append(f"{_history(dice, taste)},{dice.random():.2f},i{item},{int(fits)}")
    return write(name, lines)


def pairs(name, count, seed=0):
    """Users and the items that they chose, of which those with low numbers are the popular ones."""
    dice, lines = random.Random(seed), ["user,item,history,brand"]
    for _ in range(count):
        user = dice.randrange(30)
        item = user % 6 + 6 * min(dice.randrange(10), dice.randrange(10))
        lines.append(f"u{user},i{item},{_history(dice, user % 6)},b{item % 4}")
    return write(name, lines)


def outcomes(name, count, seed=0):
    """Only a click can be followed by a sale, and only a sale has an amount."""
    dice, lines = random.Random(seed), ["click,user,sale,item,amount,size"]
    for _ in range(count):
        user, item = dice.randrange(20), dice.randrange(20)
        click = dice.random() < 0.1 + user / 25
        sale = ("no", "yes")[dice.random() < item / 20] if click else ""
        amount = f"{100 + 10 * item + dice.gauss(0, 5):.1f}" if sale == "yes" else "NA"
        lines.append(f"{int(click)},u{user},{sale},i{item},{amount},{'SML'[user % 3]}")
    return write(name, lines)


def lists(name, n_groups, seed=0):
    """Graded results of queries, shuffled. Only the order within a query says anything."""
    dice, lines = random.Random(seed), []
    for query in range(n_groups):
        for _ in range(dice.randrange(1, 14)):
            item = dice.randrange(12)
            grade = 0 if query % 9 == 0 else max(round(item / 4 + dice.gauss(0, 0.5)), 0)
            lines.append(f"q{seed}-{query},i{item},{grade}")
    dice.shuffle(lines)
    return write(name, ["query,item,label", *lines])


def job_of(kind, count):
    make, flags = {
        "din": (histories, [*HISTORY, "--model", "din"]),
        "mmoe": (outcomes, ["--labels", "click,sale,amount,size", "--model", "mmoe"]),
        "two-tower": (pairs, [*HISTORY, "--model", "two-tower", "--item", "item,brand"]),
        "rank": (lambda name, n: lists(name, n // 7), ["--task", "rank", "--group", "query"]),
    }[kind]
    return ["--data", make("train.csv", count), *flags, *SMALL]


def rows_of(name):
    with open(name) as file:
        return list(csv.DictReader(file))


def printed(*args, **where):
    return list(csv.reader(run(command(*args, **where)).stdout.splitlines()))


def scores_of(data, source="run"):
    return np.array(printed("predict", "--from", source, "--data", data), float)
