"""What the PyTorch sides on click rows share: the models, their optimizer, and a timed pass."""

import argparse
import itertools
import pathlib

import numpy as np
import stopwatch
import torch
from click_log import (
    ACCUMULATOR,
    BATCH,
    CROSS_LAYERS,
    CROSS_RANK,
    FACTOR_LIMIT,
    FACTORS,
    FIELDS,
    NUMBERS,
    RATE,
    ROW,
    log_odds,
)
from torch import nn

WARM_UP_STEPS = 10
INPUTS = FIELDS * FACTORS + NUMBERS


def deep_net(hidden):
    net = nn.Sequential()
    for inputs, outputs in itertools.pairwise([INPUTS, *hidden]):
        net.extend([nn.Linear(inputs, outputs), nn.ReLU()])
    return net.append(nn.Linear(hidden[-1], 1))


class DeepFM(nn.Module):
    """`embedding` is any module that turns (batch, FIELDS) ids into (batch, FIELDS, ROW) floats."""

    WIDTH = ROW

    def __init__(self, embedding, hidden=(64, 32)):
        super().__init__()
        self.embedding = embedding
        self.linear = nn.Linear(NUMBERS, 1)
        self.deep = deep_net(hidden)

    def start_at(self, score):
        nn.init.zeros_(self.linear.weight)
        nn.init.constant_(self.linear.bias, score)

    def look_up(self, ids):
        return self.embedding(ids).split([FACTORS, 1], dim=2)

    def forward(self, ids, numbers):
        factors, weights = self.look_up(ids)
        factors = factors.contiguous()
        pairs = (factors.sum(1).square().sum(1) - factors.square().sum((1, 2))) / 2
        dense = self.linear(numbers) + self.deep(torch.cat([factors.flatten(1), numbers], dim=1))
        return weights.sum((1, 2)) + pairs + dense.squeeze(1)


class Dcn(nn.Module):
    """paramux's dcn, with cross layers of low rank. Its ids have no linear weights."""

    WIDTH = FACTORS

    def __init__(self, embedding, hidden):
        super().__init__()
        self.embedding = embedding
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(INPUTS, CROSS_RANK, bias=False), nn.Linear(CROSS_RANK, INPUTS))
            for _ in range(CROSS_LAYERS)
        )
        self.crossed = nn.Linear(INPUTS, 1, bias=False)
        self.deep = deep_net(hidden)

    def start_at(self, score):
        for cross in self.crosses:
            nn.init.zeros_(cross[1].bias)
        nn.init.constant_(self.deep[-1].bias, score)

    def forward(self, ids, numbers):
        first = last = torch.cat([self.embedding(ids).flatten(1), numbers], dim=1)
        for cross in self.crosses:
            last = torch.addcmul(last, first, cross(last))
        return (self.crossed(last) + self.deep(first)).squeeze(1)


def loss_of(model, batch):
    ids, numbers, labels = batch
    return nn.functional.binary_cross_entropy_with_logits(model(ids, numbers), labels)


def batches_of(rows, size=BATCH):
    columns = [torch.from_numpy(rows[name]) for name in ("ids", "num", "y")]
    columns[0] = columns[0].long()
    whole = len(columns[0]) // size * size
    return list(zip(*(column[:whole].split(size) for column in columns), strict=True))


def read_arguments(description, *switches, on_device=False):
    parser = argparse.ArgumentParser(description=description)
    parser.set_defaults(device="cpu", batch_size=BATCH)
    if on_device:
        parser.add_argument("--device", default="cuda")
        parser.add_argument("--batch-size", type=int, default=BATCH)
    for switch in switches:
        parser.add_argument(switch, action="store_true")
    parser.add_argument("rows", type=pathlib.Path, help="a folder from click_log.py")
    parser.add_argument("--hidden", type=int, nargs="+", default=[64, 32])
    parser.add_argument("--threads", type=int, default=stopwatch.CORES)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def tune(threads, seed):
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)


def new_table(args, width=ROW):
    """Rows as paramux starts them. The last stands for the ids that training does not see."""
    rows = torch.zeros(int(np.load(args.rows / "train.npz")["total"]), width)
    rows[:-1, :FACTORS].uniform_(-FACTOR_LIMIT, FACTOR_LIMIT)
    return rows


def new_model(args, embedding, kind=DeepFM):
    """A model whose dense weights start as paramux's do."""
    model = kind(embedding, args.hidden)
    for layer in model.deep[::2]:
        nn.init.zeros_(layer.bias)
    model.start_at(log_odds(np.load(args.rows / "train.npz")))
    return model.to(args.device)


def train(args, model, update):
    """One pass with autograd. update(Adagrad's step, the next batch's ids) must take that step."""
    optimizer = torch.optim.Adagrad(model.parameters(), RATE, initial_accumulator_value=ACCUMULATOR)

    def step(batch, coming):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        update(optimizer.step, coming[0])

    time_pass(args, model, step)


def time_pass(args, model, step):
    """Calls step(a batch, the next one) on every batch, and reports the rate and held-out loss."""

    def uploaded(batch):
        return [column.to(args.device, non_blocking=True) for column in batch]

    batches = batches_of(np.load(args.rows / "train.npz"), args.batch_size)
    if args.device == "cuda":
        batches = [[column.pin_memory() for column in batch] for batch in batches]
    pairs = list(itertools.pairwise([*batches, batches[0]]))
    finish = getattr(torch, args.device).synchronize
    rate = args.batch_size * stopwatch.rate_of(
        lambda pair: step(uploaded(pair[0]), pair[1]), pairs, WARM_UP_STEPS, finish
    )
    held_out = batches_of(np.load(args.rows / "eval.npz"))
    model.eval()
    with torch.no_grad():
        losses = [loss_of(model, uploaded(batch)) for batch in held_out]
    stopwatch.report(figure=rate, loss=torch.stack(losses).mean().item())
