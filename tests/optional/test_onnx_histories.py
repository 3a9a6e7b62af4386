"""Columns of lists and groups of rows train an imported model as they do in PyTorch."""

import random

import numpy as np
import pytest
import torch
from events import printed
from harness import command, run, train, write
from safetensors.torch import load_file
from test_onnx_pytorch import BATCH, RATE, STEPS, check_served, make
from test_torch_export import JOB
from torch import nn
from torch.nn import functional

import paramux.torch

ITEMS, LENGTH, DIM = 30, 5, 8


class Recurrent(nn.Module):
    """As GRU4Rec, with the last row as its padding."""

    padding = ITEMS

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(ITEMS + 1, DIM, padding_idx=self.padding)
        self.layer = nn.GRU(DIM, DIM, batch_first=True)

    def read(self, history):
        return self.layer(self.embedding(history))[0]

    def forward(self, history, item):
        user = self.read(history)[:, -1]
        return {"logit": (user * self.embedding(item)).sum(1), "user": user}


class Attentive(Recurrent):
    """As SASRec. The padding at the start has no key to attend to."""

    padding = 0

    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.randn(LENGTH, DIM))
        self.layer = nn.TransformerEncoderLayer(DIM, 2, 16, 0.0, batch_first=True)

    def read(self, history):
        x, future = self.embedding(history), torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        allowed = ~future & (history != 0)[:, None]
        x = x + functional.scaled_dot_product_attention(x, x, x, allowed)
        return self.layer(x + self.positions, future, history == 0)


def listwise(scores, grades):
    """Over groups of four rows, each of which has some gain."""
    gains = (2**grades - 1).view(-1, 4)
    return functional.cross_entropy(scores.view(-1, 4), gains / gains.sum(1, keepdim=True))


@pytest.mark.parametrize(
    ("kind", "loss", "flags"),
    [
        (Recurrent, functional.binary_cross_entropy_with_logits, []),
        (Attentive, listwise, ["--task", "rank", "--group", "query"]),
    ],
)
def test_twenty_steps_give_pytorchs_weights_and_outputs(kind, loss, flags):
    net, dice, count = make(kind), random.Random(1), STEPS * BATCH
    lists = [dice.choices(range(1, ITEMS), k=i % 9) for i in range(count)]
    history = torch.tensor([([net.padding] * LENGTH + ids)[-LENGTH:] for ids in lists])
    item, labels = torch.randint(1, ITEMS, (count,)), torch.arange(count) % (3 if flags else 2)
    lines = [f"{labels[i]},{i // 4},{'|'.join(map(str, lists[i]))},{item[i]}" for i in range(count)]
    data = write("rows.csv", ["label,query,history,item", *lines])
    paramux.torch.export(net, (history[:7], item[:7]), "net.onnx")
    train(*JOB, "--data", data, "--sequence", "history", *flags)

    start, optimizer = net.embedding.weight.clone(), torch.optim.SGD(net.parameters(), RATE)
    for rows in torch.arange(count).split(BATCH):
        optimizer.zero_grad()
        loss(net(history[rows], item[rows])["logit"], labels[rows].float()).backward()
        optimizer.step()
    assert (net.embedding.weight - start).abs().max() > 0.01
    run(command("export", "--from", "run", "--to", "out.safetensors"))
    torch.testing.assert_close(load_file("out.safetensors"), net.state_dict(), atol=1e-4, rtol=0)
    found = printed("predict", "--from", "run", "--data", data, "--output", "logit,user")
    wanted = torch.column_stack([*net(history, item).values()]).detach()
    np.testing.assert_allclose(np.array(found, float), wanted, atol=1e-4)
    check_served(data, "binary", (lambda scores: scores) if flags else torch.sigmoid)
