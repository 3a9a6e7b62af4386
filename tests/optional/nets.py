"""Models as users write them in PyTorch, each with its inputs and its task."""

import itertools
import warnings

import torch
from torch import nn
from torch.nn import functional

ROWS, FIELDS, DIM, NUMBERS = 50, 4, 8, 5


def stack(*widths):
    pairs = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*pairs))[:-1])


def ids(*shape):
    return torch.randint(1, ROWS, shape)


class Mlp(nn.Module):
    task = "regression"

    def __init__(self):
        super().__init__()
        self.layers = stack(12, 16, 8, 1)

    def forward(self, x):
        return self.layers(x)

    def inputs(self, n):
        return {"x": torch.randn(n, 12)}


class Cnn(nn.Module):
    task = "multiclass"

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(2, 6, 3, padding=1),
            nn.BatchNorm2d(6),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 8, 3, stride=2, padding=1, groups=2),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, 3),
        )

    def forward(self, x):
        return self.layers(x)

    def inputs(self, n):
        return {"x": torch.randn(n, 2, 12, 12)}


class Clicks(nn.Module):
    task = "binary"

    def inputs(self, n):
        return {"ids": ids(n, FIELDS), "x": torch.randn(n, NUMBERS)}


class DeepFm(Clicks):
    def __init__(self):
        super().__init__()
        self.factors = nn.Embedding(FIELDS * ROWS, DIM)
        self.linear = nn.Embedding(FIELDS * ROWS, 1)
        self.deep = stack(FIELDS * DIM + NUMBERS, 16, 1)
        self.register_buffer("offsets", torch.arange(FIELDS) * ROWS)

    def forward(self, ids, x):
        ids = ids + self.offsets
        v = self.factors(ids)
        pairs = (v.sum(1) ** 2 - (v**2).sum(1)).sum(1, keepdim=True) / 2
        deep = self.deep(torch.cat([v.view(v.size(0), -1), x], 1))
        return torch.sigmoid(self.linear(ids).sum(1) + pairs + deep).squeeze(1)


class Dlrm(Clicks):
    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(ROWS, DIM, mode="sum") for _ in range(FIELDS))
        self.bottom = stack(NUMBERS, 16, DIM)
        self.top = stack(DIM + FIELDS * (FIELDS + 1) // 2, 16, 1)
        self.register_buffer("lower", torch.tril_indices(FIELDS + 1, FIELDS + 1, -1))

    def forward(self, ids, x):
        x = self.bottom(x)
        vectors = torch.stack([x, *(bag(ids[:, i]) for i, bag in enumerate(self.bags))], 1)
        products = torch.bmm(vectors, vectors.transpose(1, 2))[:, self.lower[0], self.lower[1]]
        return torch.sigmoid(self.top(torch.cat([x, products], 1)))

    def inputs(self, n):
        return {"ids": ids(n, FIELDS, 3), "x": torch.randn(n, NUMBERS)}


class DcnV2(Clicks):
    def __init__(self):
        super().__init__()
        width = FIELDS * DIM + NUMBERS
        self.embedding = nn.Embedding(ROWS, DIM)
        self.cross = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.deep, self.out = stack(width, 16, 8), nn.Linear(width + 8, 1)

    def forward(self, ids, x):
        x = first = torch.cat([self.embedding(ids).flatten(1), x], 1)
        for layer in self.cross:
            x = first * layer(x) + x
        return torch.sigmoid(self.out(torch.cat([x, self.deep(first)], 1)))


class TwoTower(nn.Module):
    """Each user's item should stand out among the batch's."""

    task = "own"

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(ROWS, DIM)
        self.user, self.item = stack(DIM, 16, DIM), stack(FIELDS * DIM, 16, DIM)

    def forward(self, history, item):
        seen = (history != 0).unsqueeze(-1).float()
        mean = (self.embedding(history) * seen).sum(1) / seen.sum(1).clamp(min=1)
        users = functional.normalize(self.user(mean))
        items = functional.normalize(self.item(self.embedding(item).flatten(1)))
        own = (users * items).sum(1, keepdim=True) / 0.5
        return users, ((users @ items.T / 0.5).exp().sum(1, keepdim=True).log() - own).mean()

    def inputs(self, n):
        return {"history": ids(n, 6) * (torch.rand(n, 6) < 0.6), "item": ids(n, FIELDS)}


class Transformer(nn.Module):
    task = "multiclass"

    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Embedding(ROWS, DIM), nn.Linear(DIM, 3)
        self.layer = nn.TransformerEncoderLayer(DIM, 2, 16, 0, "gelu", batch_first=True)

    def forward(self, tokens):
        states = self.layer(self.embedding(tokens), src_key_padding_mask=tokens == 0)
        return self.out(states.mean(1)).log_softmax(1)

    def inputs(self, n):
        return {"tokens": torch.cat([ids(n, 3), ids(n, 3) * (torch.rand(n, 3) < 0.5)], 1)}


class InBatch(TwoTower):
    """The same by cross entropy, in both directions."""

    def logits(self, history, item):
        users = self.user(self.embedding(history).mean(1))
        return users, users @ self.item(self.embedding(item).flatten(1)).T

    def forward(self, history, item):
        users, logits = self.logits(history, item)
        own = torch.arange(logits.shape[0])
        return users, functional.cross_entropy(logits, own) + functional.cross_entropy(
            logits.T, own
        )


class Diagonal(InBatch):
    def forward(self, history, item):
        users, logits = self.logits(history, item)
        neighbours = functional.selu(self.embedding(item)).diagonal(1, 1, 2).square().mean()
        return users, (logits.logsumexp(1) - logits.diagonal()).mean() + neighbours


class Tagger(nn.Module):
    """Every kind of loss over classes that the exporters keep."""

    task = "own"

    def __init__(self):
        super().__init__()
        self.layers = stack(DIM, 16, 3)
        self.weighted = nn.CrossEntropyLoss(torch.tensor([0.5, 1, 2]))

    def forward(self, x, tags):
        scores = self.layers(x)
        loss = self.weighted(scores.transpose(1, 2), tags)
        each = functional.cross_entropy(scores.flatten(0, 1), tags.flatten(), reduction="none")
        logs, first = scores[:, 0].log_softmax(1), tags[:, 0].clamp(min=0)
        total = functional.nll_loss(logs, first, ignore_index=1, reduction="sum")
        picked = logs.cumsum(1).gather(1, first[:, None])
        return scores[:, 0], loss + each.square().mean() + total / 16 - picked.mean() / 4

    def inputs(self, n):
        tags = torch.tensor([-100, 0, 1, 2])[torch.randint(4, (n, 4))]
        return {"x": torch.randn(n, 4, DIM), "tags": tags}


class Bilinear(nn.Module):
    task = "multiclass"

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(ROWS, DIM)
        self.mix = nn.Parameter(torch.randn(DIM, DIM) / DIM)
        self.core = nn.Parameter(torch.randn(FIELDS, DIM, 3) / DIM)

    def forward(self, tokens):
        v = self.embedding(tokens)
        pairs = torch.einsum("bfi,ij,bgj->bfg", v, self.mix, v)
        mixed = torch.einsum("...fg,...gd", pairs.softmax(2), v)
        return torch.einsum("bdf,fdc,bff->bc", mixed, self.core, pairs)

    def inputs(self, n):
        return {"tokens": ids(n, FIELDS)}


class Causal(Transformer):
    """Each way to ask for causal attention."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoder(self.layer, 1)
        self.attention = nn.MultiheadAttention(DIM, 2, batch_first=True)

    def forward(self, tokens):
        x, length = self.embedding(tokens), tokens.shape[1]
        heads = x.view(-1, length, 2, DIM // 2).transpose(1, 2)
        past = torch.ones(length, length, dtype=torch.bool).tril()
        heads = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        heads = functional.scaled_dot_product_attention(heads, heads, heads, past)
        x = heads.transpose(1, 2).flatten(2)
        x = x + self.attention(x, x, x, attn_mask=~past)[0]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        return self.out(self.layer(x, mask, is_causal=True).mean(1))


class Gru(nn.Module):
    task, length = "multiclass", 6

    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Embedding(ROWS, DIM), nn.Linear(DIM, 3)
        self.layers = self.make_layers()

    def make_layers(self):
        return nn.GRU(DIM, DIM // 2, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        states, last = self.layers(self.embedding(tokens))
        return self.out(states.mean(1) + torch.cat([last[0], last[-1]], 1))

    def inputs(self, n):
        return {"tokens": ids(n, self.length)}


class Rnn(Gru):
    def make_layers(self):
        return nn.RNN(DIM, DIM // 2, 1, "relu", False, batch_first=True, bidirectional=True)


class Packed(Gru):
    """The rows have different lengths, and the longest come first."""

    def forward(self, tokens, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(tokens), lengths, True)
        states, last = self.layers(packed)
        states, _ = nn.utils.rnn.pad_packed_sequence(states, True, total_length=self.length)
        return self.out(states.sum(1) / lengths[:, None] + torch.cat([last[0], last[-1]], 1))

    def inputs(self, n):
        lengths = torch.randint(1, self.length + 1, (n,)).sort(descending=True).values
        return super().inputs(n) | {"lengths": lengths}


class Lstm(Gru):
    """Steps first, from a state that is learned, and long enough for a loop."""

    length = 37

    def make_layers(self):
        self.start = nn.Linear(DIM, DIM // 2)
        return nn.LSTM(DIM, DIM // 2, 2, bidirectional=True)

    def forward(self, tokens):
        x = self.embedding(tokens).transpose(0, 1)
        start = self.start(x[0]).expand(4, -1, -1).contiguous()
        states, (last, cell) = self.layers(x, (start.tanh(), start))
        ends = torch.cat([last[-1], cell[0]], -1).view(-1, DIM)  # torch.export gives them an axis
        return self.out(states.mean(0) + ends)


class Scripted(nn.Module):
    """A loop whose trips and branches depend on the batch."""

    task = "multiclass"

    def __init__(self):
        super().__init__()
        self.up, self.down, self.out = nn.Linear(DIM, DIM), nn.Linear(DIM, DIM), nn.Linear(DIM, 3)

    def forward(self, x):
        state = torch.zeros_like(x[:, 0])
        for t in range(int((x[0, :, 0] > 0).sum()) + 1):
            if x[0, t % 4, 1] > 0:
                state = torch.tanh(self.up(x[:, t % 4]) + state)
            else:
                state = state * torch.sigmoid(self.down(x[:, t % 4])) + 0.1
        return self.out(state)

    def inputs(self, n):
        return {"x": torch.randn(n, 4, DIM)}


class Conditional(Scripted):
    """As the dynamo exporter wants a branch written."""

    def forward(self, x):
        state = torch.zeros_like(x[:, 0])
        for t in range(4):
            state = torch.tanh(self.up(x[:, t]) + state)
        sides = (lambda s: self.down(s), lambda s: -s)
        return self.out(torch.cond(x[0, 0, 0] > 0, *sides, (state,)))


def export(net, inputs, path, dynamo, folding=False):
    names = {"input_names": list(inputs)}
    names["output_names"] = ["scores", "loss"] if net.task == "own" else ["scores"]
    if dynamo:
        how = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC} for _ in inputs], "verbose": False}
    else:
        how = {"dynamic_axes": {name: {0: "rows"} for name in inputs}}
        how |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": folding}
    traced = torch.jit.script(net) if type(net) is Scripted else net
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(traced, tuple(inputs.values()), path, dynamo=dynamo, **names, **how)
