"""The recommenders in PyTorch, each written from its paper with paramux's stated departures.

tests/optional/test_recommenders.py holds paramux to them, and the benchmarks train them. A net has
no table, so that a side can bring its fastest: it takes the rows that `look_up` gives for a batch.
Weights start as paramux's do, but for the base rates, which `start_at` sets.
"""

import itertools
import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

ABSENT = -1  # fills a history up to the greatest length
ATTENTION_UNITS = 32


def tensors(arrays):
    return {name: torch.tensor(it) for name, it in arrays.items()}


def means_of(fields):
    """Fields of ids (batch, any length) -> the ids, their shares, and the lengths of their runs:
    one run for each row and field."""
    lengths = np.stack([(it != ABSENT).sum(1) for it in fields], axis=1).ravel()
    ids = np.concatenate(fields, axis=1)
    return ids[ids != ABSENT], np.repeat(1 / lengths, lengths), lengths


def runs_of(shares, lengths, dtype):
    return {
        "shares": shares.astype(dtype),
        "starts": np.cumsum(lengths) - lengths,
        "owners": np.repeat(np.arange(len(lengths)), lengths),
    }


def batch_of(fields, columns, history=None, room=0):
    """The bags to look up, each the mean of a row's ids in a field; and `columns` as a net's batch.

    The field numbered `history` is attended to, so each of its ids is a bag of its own, after all
    others. They are not padded row by row, but only at the end and up to `room`, with no share."""
    dtype = columns["numbers"].dtype
    ids, shares, lengths = means_of([it for i, it in enumerate(fields) if i != history])
    if history is not None:
        keys, key_shares, key_lengths = means_of([fields[history]])
        spare = max(room - len(keys), 0)
        key_lengths[-1] += spare
        columns = columns | runs_of(np.pad(key_shares, (0, spare)), key_lengths, dtype)
        ids = np.append(ids, np.pad(keys, (0, spare), "edge"))
        ones = np.ones(len(keys) + spare, int)
        shares, lengths = np.append(shares, ones), np.append(lengths, ones)
    return tensors({"ids": ids.astype(int), **runs_of(shares, lengths, dtype)}), tensors(columns)


def look_up(table, bags, sparse=False):
    """(bags, dim)"""
    how = {"mode": "sum", "per_sample_weights": bags["shares"], "sparse": sparse}
    return functional.embedding_bag(bags["ids"], table, bags["starts"], **how)


def run_sums(x, starts):
    return functional.embedding_bag(torch.arange(len(x)), x.detach(), starts, mode="sum")


@torch.compiler.allow_in_graph
class SumOverHistory(torch.autograd.Function):
    """A row for each id of the histories -> their sum for each row of the batch. This and the next
    are each other's gradient. index_add would do, but compiles to an atomic add for each float."""

    @staticmethod
    def forward(x, starts, owners):
        return run_sums(x, starts)

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(inputs[2])

    @staticmethod
    def backward(context, slopes):
        return slopes.index_select(0, *context.saved_tensors), None, None


@torch.compiler.allow_in_graph
class RepeatOverHistory(torch.autograd.Function):
    @staticmethod
    def forward(x, starts, owners):
        return x.index_select(0, owners)

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(inputs[1])

    @staticmethod
    def backward(context, slopes):
        return run_sums(slopes.contiguous(), *context.saved_tensors), None, None


def linear(inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.bias)
    return layer


def deep_net(inputs, hidden, outputs):
    net, widths = nn.Sequential(), [inputs, *hidden]
    for pair in itertools.pairwise(widths):
        net.extend([linear(*pair), nn.ReLU()])
    return net.append(linear(widths[-1], outputs))


def weighted_mean(losses, batch):
    weights = batch.get("weights")
    return losses.mean() if weights is None else (losses * weights).sum() / weights.sum()


def log_loss(scores, labels):
    return functional.binary_cross_entropy_with_logits(scores[:, 0], labels, reduction="none")


def class_loss(scores, labels):
    return functional.cross_entropy(scores, labels.long(), reduction="none")


def half_squared_error(scores, labels):
    return (scores[:, 0] - labels).square() / 2


def inputs_of(rows, batch):
    return torch.cat([rows.view(len(batch["numbers"]), -1), batch["numbers"]], dim=1)


class Net(nn.Module):
    """Calling one gives the loss of a batch, which `loss` works out from `scores`."""

    def forward(self, rows, batch):
        return self.loss(self.scores(rows, batch), batch)


class Din(Net):
    """Zhou and others, 2018, figure 2 and equation 3. It departs from them in that the attention
    has the inputs [key, query, key * query] and ReLU, its weights are divided by the history's
    length, and the net also gets the history's mean and the product of interest and candidate.
    That product goes straight to the score too. `history` and `candidate` number fields."""

    def __init__(self, n_fields, n_numbers, dim, hidden, history, candidate):
        super().__init__()
        self.history, self.candidate = history, candidate - (candidate > history)
        self.attention = deep_net(3 * dim, [ATTENTION_UNITS], 1)
        self.match = nn.Linear(dim, 1, bias=False)
        self.deep = deep_net((n_fields + 2) * dim + n_numbers, hidden, 1)
        nn.init.ones_(self.attention[-1].bias)
        nn.init.constant_(self.match.weight, math.sqrt(dim))

    def start_at(self, scores):
        nn.init.constant_(self.deep[-1].bias, *scores)

    def scores(self, rows, batch):
        numbers, shares = batch["numbers"], batch["shares"][:, None]
        runs = batch["starts"], batch["owners"]
        fields, keys = rows.split([len(rows) - len(shares), len(shares)])
        fields = list(fields.view(len(numbers), -1, rows.shape[1]).unbind(1))
        candidate = fields[self.candidate]
        queries = RepeatOverHistory.apply(candidate, *runs)
        weights = self.attention(torch.cat([keys, queries, keys * queries], dim=1))
        interest = SumOverHistory.apply(keys * shares * weights, *runs)
        fields.insert(self.history, SumOverHistory.apply(keys * shares, *runs))
        product = interest * candidate
        return self.match(product) + self.deep(torch.cat([*fields, numbers, interest, product], 1))

    def loss(self, scores, batch):
        return weighted_mean(log_loss(scores, batch["labels"][:, 0]), batch)


class Mmoe(Net):
    """Ma and others, 2018, equations 6 to 8. The experts have all hidden layers but the last, which
    is each tower's, unless it is the only one. Their first layers are one product, and so are the
    gates. `heads` has (outputs, loss, weight) for each label. A missing label is NaN."""

    def __init__(self, n_fields, n_numbers, dim, hidden, heads, n_experts=4):
        super().__init__()
        inputs, shared = n_fields * dim + n_numbers, hidden[:-1] or hidden
        self.heads = heads
        self.firsts = linear(inputs, n_experts * shared[0])
        self.experts = nn.ModuleList(
            nn.Sequential(*deep_net(shared[0], shared[1:], 1)[:-1]) for _ in range(n_experts)
        )
        self.gates = linear(inputs, len(heads) * n_experts)
        self.towers = nn.ModuleList(
            deep_net(shared[-1], hidden[len(shared) :], outputs) for outputs, _, _ in heads
        )

    def start_at(self, scores):
        for tower, score in zip(self.towers, scores, strict=True):
            nn.init.constant_(tower[-1].bias, score)

    def scores(self, rows, batch):
        x, n_experts = inputs_of(rows, batch), len(self.experts)
        experts = self.firsts(x).relu().view(len(x), n_experts, -1)
        if len(self.experts[0]):
            each = zip(self.experts, experts.unbind(1), strict=True)
            experts = torch.stack([expert(first) for expert, first in each], dim=1)
        gates = self.gates(x).view(len(x), -1, n_experts, 1).softmax(2).unbind(1)
        return [it((gate * experts).sum(1)) for it, gate in zip(self.towers, gates, strict=True)]

    def head_losses(self, scores, batch):
        """(batch, labels), times the labels' weights, and 0 where one is missing."""
        labels = batch["labels"]
        each = zip(self.heads, scores, labels.nan_to_num().unbind(1), strict=True)
        losses = [weight * loss(score, label) for (_, loss, weight), score, label in each]
        return torch.stack(losses, dim=1) * ~labels.isnan()

    def loss(self, scores, batch):
        return weighted_mean(self.head_losses(scores, batch).sum(1), batch)


class TwoTower(Net):
    """Yi and others, 2019, section 3: vectors of length 1, a temperature, and a softmax over the
    batch less the log of each item's probability. It departs from them in that a tower adds the sum
    of its embeddings, the probabilities are counted and not estimated from the stream, and other
    rows with a query's own item are no negatives. `n_fields` and `n_numbers` each have the query's
    count and then the item's, and a batch has them in that order."""

    def __init__(self, n_fields, n_numbers, dim, hidden, temperature=0.1):
        super().__init__()
        self.n_fields, self.n_numbers, self.temperature = n_fields, n_numbers, temperature
        self.towers = nn.ModuleList(
            deep_net(fields * dim + numbers, hidden, dim)
            for fields, numbers in zip(n_fields, n_numbers, strict=True)
        )
        for tower in self.towers:
            nn.init.zeros_(tower[-1].weight)

    def vectors(self, side, fields, numbers):
        deep = self.towers[side](torch.cat([fields.flatten(1), numbers], dim=1))
        return functional.normalize(deep + fields.sum(1), eps=1e-6)

    def scores(self, rows, batch):
        """The vectors of the queries and of the items."""
        fields = rows.view(-1, sum(self.n_fields), rows.shape[1]).split(self.n_fields, dim=1)
        numbers = batch["numbers"].split(self.n_numbers, dim=1)
        return [self.vectors(side, fields[side], numbers[side]) for side in (0, 1)]

    def loss(self, scores, batch):
        (queries, items), numbers = scores, batch["items"]
        own = torch.arange(len(numbers))
        logits = torch.addmm(-batch["log_shares"], queries / self.temperature, items.T)
        again = (numbers[:, None] == numbers) & (own[:, None] != own)
        losses = functional.cross_entropy(
            logits.masked_fill(again, -math.inf), own, reduction="none"
        )
        return weighted_mean(losses, batch)


class Ranker(Net):
    """A deep net with a listwise loss: the cross-entropy of a group's softmax against its rows'
    shares of the gains 2^grade - 1. A group weighs as much as its rows together."""

    def __init__(self, n_fields, n_numbers, dim, hidden):
        super().__init__()
        self.deep = deep_net(n_fields * dim + n_numbers, hidden, 1)

    def scores(self, rows, batch):
        return self.deep(inputs_of(rows, batch))

    def loss(self, scores, batch):
        together = batch["groups"][:, None] == batch["groups"]
        gains = (2 ** batch["labels"][:, 0] - 1) * together
        shares = (gains / gains.sum(1, keepdim=True)).nan_to_num()
        log_chances = scores.T.masked_fill(~together, -math.inf).log_softmax(1)
        return weighted_mean(-(shares * log_chances.masked_fill(~together, 0)).sum(1), batch)
