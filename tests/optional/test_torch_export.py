"""Files from paramux.torch.export train as their modules do in PyTorch."""

import copy
import pathlib
import random

import nets
import numpy as np
import pytest
import torch
from harness import command, digest, predict, run, train, write
from safetensors.torch import load_file
from test_onnx_pytorch import BATCH, BOTH, RATE, STEPS, check_served, descend, labels_for
from torch import nn

import paramux.torch

pytestmark = pytest.mark.filterwarnings("error:paramux")

JOB = ["--model", "net.onnx", "--no-shuffle", "--epochs", 1, "--optimizer", "sgd", "--lr", RATE]
JOB += ["--batch-size", BATCH]


class Held(nn.Module):
    """Has a tensor of every kind that PyTorch does not train, and fresh ones that are equal."""

    task = "regression"

    def __init__(self):
        super().__init__()
        self.padded = nn.Embedding(nets.ROWS, 4, padding_idx=0)
        self.given = nn.Embedding.from_pretrained(torch.randn(nets.ROWS, 4), False, padding_idx=-1)
        self.zeros = nn.Embedding(nets.ROWS, 4, padding_idx=0)
        self.frozen = nn.Embedding.from_pretrained(torch.randn(nets.ROWS, 4))
        self.unpadded = nn.Embedding(nets.ROWS, 4)
        self.zeros.weight.data[:] = self.unpadded.weight.data[0] = 0
        self.bag = nn.EmbeddingBag(nets.ROWS, 4, padding_idx=0)
        self.detached, self.teacher, self.both, self.again = (nn.Linear(4, 4) for _ in range(4))
        self.again.weight = self.both.weight
        self.first, self.second = nn.LayerNorm(4), nn.LayerNorm(4)
        self.moving, self.resting = nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval()
        self.register_buffer("position", torch.randn(4))
        self.register_buffer("unsaved", torch.randn(4), persistent=False)
        self.out = nn.Linear(4, 1)

    def forward(self, ids):
        tables = [self.padded, self.given, self.zeros, self.frozen, self.unpadded]
        x = sum(table(ids) for table in tables).mean(1) + self.bag(ids)
        x = self.first(x + self.position * self.unsaved)
        with torch.no_grad():
            taught = self.teacher(x).tanh()
            half = x[:, :1]
        y = self.both(x)
        x = (
            self.detached(x).detach()
            + taught
            + y * y.detach().sigmoid()
            + self.again(x).data * half
        )
        return self.out(self.second(self.moving(x) + self.resting(x)))

    def inputs(self, n):
        return {"ids": torch.tensor([0, 0, 1, 2, 3, 4, 5, nets.ROWS - 1])[torch.randint(8, (n, 3))]}


class Padded(nn.Module):
    """What the exporters' own files show."""

    task = "regression"

    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Embedding(nets.ROWS, 4, padding_idx=0), nn.Linear(4, 1)
        self.register_buffer("position", torch.randn(3, 4))

    def forward(self, ids):
        return self.out((self.embedding(ids) + self.position).tanh().mean(1))

    inputs = Held.inputs


class Indexed(Padded):
    """Only the module's own lookups spare the padding row."""

    def forward(self, ids):
        weight = self.embedding.weight
        x = weight[ids[:, 0]] + weight.index_select(0, ids[:, 1]) * weight[0]
        return self.out(((self.embedding(ids) + self.position).mean(1) + x).tanh())


class Floored(Padded):
    def forward(self, ids):
        whole = (ids - 4) // 3 + 2 + torch.floor_divide(ids, -9).abs() + 7 // (ids + 1)
        x = self.embedding(whole) + self.position + ((ids - 3.3) // 20.5).unsqueeze(-1)
        return self.out(x.view(-1, x.size(1) // 3 * 3, 4).tanh().mean(1))


class InPlace(Padded):
    """Changes in place that the tracer follows."""

    def forward(self, ids):
        x = (self.embedding(ids) + self.position).view(-1, 12).view(-1, 3, 4).relu_()
        with torch.no_grad():
            gate = x.mean(1).sigmoid_()
        x = x.mean(1)
        x += x.detach().clone().mul_(0.5)
        return self.out(x * gate)


def check_training(net, *flags):
    """Returns the log."""
    inputs, labels = net.inputs(STEPS * BATCH - 5), labels_for(net, STEPS * BATCH - 5)
    np.savez("rows.npz", label=labels, **inputs)
    log = train(*JOB, "--data", "rows.npz", *flags, *["--loss", "loss"] * (net.task == "own"))[
        "log"
    ]
    start = copy.deepcopy(net.state_dict())
    descend(net, inputs, labels)
    run(command("export", "--from", "run", "--to", "out.safetensors"))
    found = load_file("out.safetensors")
    for name, wanted in [*net.named_parameters(), *net.named_buffers()]:
        if wanted.is_floating_point() and name in start:
            torch.testing.assert_close(
                found[name], wanted.detach(), atol=1e-4, rtol=0, msg=lambda m, n=name: n + m
            )
            if not wanted.requires_grad and "running" not in name:
                assert torch.equal(found[name], start[name]), name
    assert max((net.state_dict()[name] - start[name]).abs().max() for name in start) > 1e-2
    return log


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    ("kind", "scripted"),
    [(kind, False) for kind in (Held, Indexed, Floored, InPlace, *BOTH)]
    + [(kind, True) for kind in (nets.Scripted, Padded, nets.Cnn)],
)
def test_twenty_steps_give_pytorchs_weights_under_their_names(kind, scripted):
    torch.manual_seed(1)
    net = kind()
    for name, parameter in net.named_parameters():
        parameter.data *= 0.3 if "factors" in name or "bags" in name else 1
    example, before = net.inputs(7), copy.deepcopy(net.state_dict())
    paramux.torch.export(torch.jit.script(net) if scripted else net, example, "net.onnx")
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
    assert [path.name for path in pathlib.Path().iterdir()] == ["net.onnx"]
    assert "warning" not in check_training(net)
    np.savez("new.npz", **net.inputs(300))
    check_served("new.npz", net.task, lambda s: s.softmax(1) if net.task == "multiclass" else s)


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_exporters_own_files_keep_the_padding_row_and_dynamos_the_buffers(dynamo):
    torch.manual_seed(1)
    net = Padded()
    nets.export(net, net.inputs(7), "net.onnx", dynamo)
    log = check_training(net, *["--freeze", "position"] * (not dynamo))
    assert "warning: the file does not say" in log


def test_a_model_in_evaluation_mode_is_written_for_training_and_left_as_it_was():
    torch.manual_seed(1)
    net = nets.Cnn().eval()
    example, state = net.inputs(2)["x"], torch.get_rng_state()
    paramux.torch.export(net, example, pathlib.Path("net.onnx"))
    assert not any(module.training for module in net.modules())
    assert torch.equal(torch.get_rng_state(), state)
    check_training(net.train())


def test_dropout_draws_unless_its_module_is_in_evaluation_mode():
    np.savez("rows.npz", input=torch.randn(64, 4), label=torch.randn(64))
    net = nn.Sequential(nn.Dropout(), nn.Linear(4, 1))
    for training in (True, False):
        net[0].train(training)
        paramux.torch.export(net, torch.randn(2, 4), "net.onnx")
        digests = {digest(*JOB, "--data", "rows.npz", "--seed", seed) for seed in (1, 2)}
        assert len(digests) == 1 + training


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, dropout=0.5, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0].mean((1, 2))


def test_attention_keeps_its_dropout():
    np.savez("rows.npz", x=torch.randn(64, 3, 4), label=torch.randn(64))
    paramux.torch.export(Attention(), torch.randn(2, 3, 4), "net.onnx")
    assert len({digest(*JOB, "--data", "rows.npz", "--seed", seed) for seed in (1, 2)}) == 2


class Recommender(nn.Module):
    task = "own"

    def __init__(self):
        super().__init__()
        self.items, self.out = nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 1)

    def forward(self, history, item, clicked):
        seen = (history > 0).unsqueeze(-1)
        mean = (self.items(history) * seen).sum(1) / seen.sum(1).clamp(min=1)
        logits = self.out(mean * self.items(item)).squeeze(1)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, clicked)
        return {"p": logits.sigmoid(), "loss": loss}


def test_columns_of_text_train_as_pytorch_does_on_their_numbers():
    torch.manual_seed(1)
    net, dice = Recommender(), random.Random(1)
    rows = [[*dice.choices(range(9), k=3), dice.randrange(1, 9)] for _ in range(STEPS * BATCH)]
    clicked = [float(row[3] in row[:3]) for row in rows]
    inputs = {"history": torch.tensor(rows)[:, :3], "item": torch.tensor(rows)[:, 3]}
    inputs["clicked"] = torch.tensor(clicked)
    paramux.torch.export(net, tuple(inputs.values()), "net.onnx")
    cells = [",".join(f"i{number}" if number else "" for number in row) for row in rows]
    write("rows.csv", ["a,b,c,item,clicked", *map("{},{}".format, cells, clicked)])
    job = [*JOB, "--data", "rows.csv", "--loss", "loss", "--input", "history=a-c"]

    # A step of size 0 shows the new rows, which PyTorch then starts from.
    assert train(*job, "--lr", 0)["table_rows"] == 9
    run(command("export", "--from", "run", "--to", "start.safetensors"))
    run(command("encode", "--from", "run", "--data", "rows.csv", "--to", "keys.npz"))
    start, keys = load_file("start.safetensors"), np.load("keys.npz")["item"]
    places = np.searchsorted(start["items.weight.keys"], keys)
    net.items.weight.data[inputs["item"]] = start["items.weight"][places]

    assert "warning" not in train(*job)["log"]
    optimizer = torch.optim.SGD(net.parameters(), RATE)
    for batch in torch.arange(len(rows)).split(BATCH):
        optimizer.zero_grad()
        net(*(x[batch] for x in inputs.values()))["loss"].backward()
        optimizer.step()
    wanted = net(**inputs)["p"].detach()
    np.testing.assert_allclose(np.array(predict("rows.csv"), float), wanted.numpy(), atol=1e-5)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, upstream):
        return -upstream


class Odd(nn.Module):
    def __init__(self, step, **options):
        super().__init__()
        self.embedding, self.step = nn.Embedding(9, 4, **options), step
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, ids):
        return self.step(self, self.embedding(ids))


def test_a_branch_on_the_data_is_warned_of():
    with pytest.warns(torch.jit.TracerWarning):
        paramux.torch.export(Odd(lambda _, x: x if x.sum() else -x), torch.arange(3), "net.onnx")


def counted(net, x):
    net.calls = getattr(net, "calls", 0) + 1
    return x * net.calls


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda net, x: x if net.training else x - 0.1, r"after eval\(\), output differs"),
        (lambda net, x: x if net.training else x[:, 0], r"after eval\(\), output differs"),
        (lambda net, x: (x, x + 1) if net.training else x, r"after eval\(\), the number of out"),
        (counted, "in training, output differs"),
        (lambda net, x: x if net.training else x.no_such_method(), "could not be checked"),
    ],
)
def test_a_file_that_computes_something_else_than_the_model_is_warned_of(step, words):
    net = Odd(step)
    with pytest.warns(UserWarning, match=words):
        paramux.torch.export(net, torch.arange(3), "net.onnx")
    assert net.training
    assert pathlib.Path("net.onnx").exists()


def test_a_large_model_keeps_its_tensors_beside_the_file(monkeypatch):
    monkeypatch.setattr("paramux.torch._export._MOST_INTERNAL_BYTES", 0)
    net = nets.DeepFm()
    net.factors.weight.data *= 0.3
    for _ in range(2):
        paramux.torch.export(net, net.inputs(2), "net.onnx")
    assert 6400 <= pathlib.Path("net.onnx.data").stat().st_size < 2 * 6400
    check_training(net)


def after(change):
    """Changes the rows in a way that need not show in the example's output."""

    def step(_, x):
        change(x)
        return x + 1

    return Odd(step)


def with_a_hook_after_backward():
    net = Odd(lambda _, x: x)
    net.embedding.weight.register_post_accumulate_grad_hook(lambda it: None)
    return net


@pytest.mark.parametrize(
    ("net", "cause"),
    [
        (after(lambda x: x.data.clamp_(-99, 99)), "through a view"),
        (after(lambda x: x.detach().clamp_(-99, 99)), "through a view"),
        (after(lambda x: x.view(-1, 2, 2).clamp_(-99, 99)), "through a view"),
        (after(torch.no_grad()(lambda x: x[:, 0].mul_(1))), "through a view"),
        (Odd(lambda _, x: (x.view(-1), x.relu_())[0]), "through a view"),
        (after(lambda x: setattr(x, "data", x.data.clamp(-99, 99))), r"assignment to \.data"),
        (after(torch.no_grad()(lambda x: x.mul_(3))), r"under no_grad\(\)"),
        (after(lambda x: x.register_hook(torch.neg)), "backward hook"),
        (with_a_hook_after_backward(), "backward hook"),
        (Odd(lambda _, x: Reversal.apply(x)), "custom autograd.Function"),
        (Odd(lambda net, x: x + net.seen.add_(1)), "makes to seen"),
        (Odd(lambda net, x: x + net.seen.data.add_(1)), "makes to seen"),
        (Odd(lambda _, x: x.detach_()), r"detach_\(\)"),
        (Odd(lambda _, x: x, max_norm=100), "max_norm|makes to embedding.weight"),
        (Odd(lambda _, x: x, scale_grad_by_freq=True), "scale_grad_by_freq"),
        (nn.Sequential(nn.Embedding(9, 4), nn.BatchNorm1d(4, momentum=None)), "momentum=None"),
    ],
)
def test_what_a_file_cannot_carry_is_refused(net, cause):
    with pytest.raises(ValueError, match=cause):
        paramux.torch.export(net, torch.tensor([1, 2, 3]), "net.onnx")
    assert not list(pathlib.Path().iterdir())
