"""Trains a model on nn.Embedding and its twin on paramux, and measures how far they part.

Under torchrun each rank gives the twin its share of every batch, with DDP on the dense part, while
the reference takes whole batches. Its argument is a JSON list of arguments for `compare`.
"""

import copy
import json
import os
import sys

import click_log
import torch
import torch.distributed as dist
import workload
from torch import nn

import paramux.torch

STEPS, BATCH = 50, 64


def spread(ids):
    """Far apart, and half of them negative."""
    return ids * -0x61C8864680B583EB


class Lookup(nn.Module):
    """With `twice`, it calls the embedding a second time, on some of the same ids."""

    def __init__(self, embedding, rename, twice):
        super().__init__()
        self.embedding, self.rename, self.twice = embedding, rename, twice

    def parts(self, ids):
        return [self.rename(it) for it in ([ids, ids[:, :5]] if self.twice else [ids])]

    def forward(self, ids):
        rows, *again = (self.embedding(part) for part in self.parts(ids))
        return rows + again[0].mean(1, keepdim=True) if again else rows


def compare(twice=False, prefetch=False, servers=None, accumulator=1e-5):
    """The largest differences in the loss, dense weights and rows; and how far rows moved."""
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    rows = click_log.make_rows((STEPS + 1) * BATCH, largest_field=500)
    batches, keys = workload.batches_of(rows, BATCH), spread(torch.arange(rows["total"]))
    torch.manual_seed(0)
    remote = paramux.torch.Embedding(
        click_log.ROW, servers=servers, initial_accumulator=accumulator
    )
    first = torch.from_numpy(remote.table.pull(keys))
    local = nn.Embedding.from_pretrained(first.clone(), freeze=False, sparse=True)
    reference = workload.DeepFM(Lookup(local, lambda ids: ids, twice))
    twin = copy.deepcopy(reference)
    twin.embedding = Lookup(remote, spread, twice)
    wrapped = nn.parallel.DistributedDataParallel(twin) if size > 1 else twin
    optimizers = [
        torch.optim.Adagrad(it.parameters(), click_log.RATE, initial_accumulator_value=accumulator)
        for it in (reference, twin)
    ]
    shares = [[column.chunk(size)[rank] for column in batch] for batch in batches]
    loss_gap = 0
    for step in range(STEPS):
        losses = workload.loss_of(reference, batches[step]), workload.loss_of(wrapped, shares[step])
        for part in twin.embedding.parts(shares[step + 1][0]) if prefetch else ():
            remote.prefetch(part)
        for loss, optimizer in zip(losses, optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        mean = losses[1].detach() / size
        if size > 1:
            dist.all_reduce(mean)
        loss_gap = max(loss_gap, abs(losses[0] - mean).item())
    dense = zip(list(reference.parameters())[1:], list(twin.parameters())[1:], strict=True)
    return {
        "loss": loss_gap,
        "dense": max((a - b).abs().max().item() for a, b in dense),
        "rows": (local.weight - torch.from_numpy(remote.table.pull(keys))).abs().max().item(),
        "moved": (local.weight - first).abs().max().item(),
    }


if __name__ == "__main__":
    dist.init_process_group("gloo")
    gaps = [compare(**arguments) for arguments in json.loads(sys.argv[1])]
    with open(f"gaps-{os.environ['RANK']}.json", "w") as file:
        json.dump(gaps, file)
    dist.destroy_process_group()
