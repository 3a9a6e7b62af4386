"""What the PyTorch sides of a benchmark share: the DeepFM model, its rows, and the stopwatch."""

import argparse
import itertools
import time

import numpy as np
import torch
from torch import nn

FIELDS, NUMBERS, FACTORS = 26, 13, 16
ROW = FACTORS + 1  # an id's factors, and then its linear weight
BATCH, RATE = 1024, 0.01
WARM_UP_STEPS = 20

# glibc's allocator, set never to return memory. PyTorch gains up to half by it.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
    "MALLOC_ARENA_MAX": "1",
}


class DeepFM(nn.Module):
    """`embedding` is any module that turns (batch, FIELDS) ids into (batch, FIELDS, ROW) floats."""

    def __init__(self, embedding, hidden=(64, 32)):
        super().__init__()
        self.embedding = embedding
        self.linear = nn.Linear(NUMBERS, 1)
        self.deep = nn.Sequential()
        for inputs, outputs in itertools.pairwise([FIELDS * FACTORS + NUMBERS, *hidden]):
            self.deep.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.deep.append(nn.Linear(hidden[-1], 1))

    def forward(self, ids, numbers):
        factors, weights = self.embedding(ids).split([FACTORS, 1], dim=2)
        factors = factors.contiguous()
        pairs = (factors.sum(1).square().sum(1) - factors.square().sum((1, 2))) / 2
        dense = self.linear(numbers) + self.deep(torch.cat([factors.flatten(1), numbers], dim=1))
        return weights.sum((1, 2)) + pairs + dense.squeeze(1)


def loss_of(model, batch):
    ids, numbers, labels = batch
    return nn.functional.binary_cross_entropy_with_logits(model(ids, numbers), labels)


def make_rows(count, largest_field=2_000_000):
    """A click log of Criteo's shape, with ids from 0 to `total` that follow Zipf's law."""
    dice = np.random.default_rng(0)
    columns, total = [], 0
    for size in np.geomspace(4, largest_field**1.15, FIELDS).clip(max=largest_field).astype(int):
        odds = np.arange(1, size + 1) ** -1.05
        drawn = dice.choice(size, count, p=odds / odds.sum())
        seen, ranks = np.unique(drawn, return_inverse=True)
        columns.append(total + dice.permutation(len(seen))[ranks])
        total += len(seen)
    ids, numbers = np.stack(columns, axis=1), dice.exponential(size=(count, NUMBERS))
    scores = dice.normal(0, 0.3, total)[ids].sum(1) + numbers @ dice.normal(0, 0.2, NUMBERS)
    labels = dice.logistic(size=count) < scores - scores.mean() - 1
    return {"ids": ids, "num": np.float32(numbers), "y": np.float32(labels), "total": total}


def batches_of(rows, size=BATCH):
    columns = [torch.from_numpy(rows[name]) for name in ("ids", "num", "y")]
    columns[0] = columns[0].long()
    whole = len(columns[0]) // size * size
    return list(zip(*(column[:whole].split(size) for column in columns), strict=True))


def read_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", help="an .npz file with the arrays of make_rows")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3)
    return parser


def tune(threads):
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)


def time_steps(step, batches, seconds):
    """Calls step(batch, next batch), which returns its loss. Prints that loss and the rows/s."""
    pairs = itertools.pairwise(itertools.cycle(batches))
    for pair in itertools.islice(pairs, WARM_UP_STEPS):
        step(*pair)
    losses, start = [], time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        losses.append(step(*next(pairs)))
    print(
        f"loss {np.mean(losses[-20:]):.4f} rows/s {len(losses) * BATCH / elapsed:.0f}", flush=True
    )
