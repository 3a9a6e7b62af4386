"""Imported models against PyTorch, and exported ones against onnxruntime."""

import copy
import pathlib
import random

import nets
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from graphs import Net, outputs_of
from harness import command, predict, run, train, write
from safetensors.torch import load_file
from torch.nn import functional

STEPS, BATCH, RATE = 20, 16, 0.05
BOTH = [nets.Mlp, nets.Cnn, nets.DeepFm, nets.Dlrm, nets.DcnV2, nets.TwoTower, nets.Transformer]
BOTH += [nets.InBatch, nets.Diagonal, nets.Tagger, nets.Bilinear, nets.Causal]
RECURRENT = [nets.Rnn, nets.Gru, nets.Packed, nets.Lstm]
EXPORTS = [(kind, dynamo) for kind in BOTH for dynamo in (False, True)]
EXPORTS += [(nets.Scripted, False), (nets.Conditional, True)]
EXPORTS += [(kind, False) for kind in RECURRENT]


def make(kind):
    """No two parameters are equal, so the exporters merge none."""
    torch.manual_seed(1)
    net = kind()
    for name, parameter in net.named_parameters():
        parameter.data *= 0.3 if "factors" in name or "bags" in name else 1
        parameter.data += 0.02 * torch.randn_like(parameter)
    return net


def labels_for(net, count):
    if net.task == "regression":
        return torch.randn(count)
    return torch.randint(0, 2 if net.task == "binary" else 3, (count,))


def loss_of(net, inputs, labels):
    scores = net(*inputs)
    if net.task == "own":
        return scores[1]
    if net.task == "multiclass":
        return functional.cross_entropy(scores, labels)
    by_task = functional.binary_cross_entropy if net.task == "binary" else functional.mse_loss
    return by_task(scores.flatten(), labels.float())


def descend(net, inputs, labels):
    optimizer = torch.optim.SGD(net.parameters(), RATE)
    for rows in torch.arange(len(labels)).split(BATCH):
        optimizer.zero_grad()
        loss_of(net, [array[rows] for array in inputs.values()], labels[rows]).backward()
        optimizer.step()


def without_batch_norms(net):
    """As the dynamo exporter leaves a net, even in training mode."""
    layers = net.eval().layers
    for i in (0, 4):
        layers[i] = torch.nn.utils.fuse_conv_bn_eval(layers[i], layers[i + 1])
        layers[i + 1] = torch.nn.Identity()


def initializers(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def find_saved(name, start, before, after):
    """By its name, or else by its starting values: an exporter may rename and transpose it."""
    if name in after:
        return after[name]
    ((found, flipped),) = [
        (key, flipped)
        for key, array in before.items()
        for flipped in (False, True)
        if np.array_equal(array.T if flipped else array, start)
    ]
    return after[found].T if flipped else after[found]


def served(path, arrays):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, dict(arrays))[0]


def predictions(data, task):
    fields = [line.split(",")[task == "multiclass" :] for line in predict(data)]
    return np.array(fields, dtype=float)


def check_served(data, task, link=lambda scores: scores):
    run(command("export", "--from", "run", "--to", "out.onnx"))
    run(command("encode", "--from", "run", "--data", data, "--to", "in.npz"))
    scores = torch.from_numpy(served("out.onnx", np.load("in.npz")))
    wanted = predictions(data, task)
    np.testing.assert_allclose(link(scores).reshape(wanted.shape), wanted, atol=1e-5, rtol=1e-6)
    assert wanted.std(axis=0).min() > 1e-3


@pytest.mark.parametrize(("kind", "dynamo"), EXPORTS)
def test_twenty_steps_give_pytorchs_weights_and_onnxruntime_serves_them(kind, dynamo):
    net = make(kind)
    inputs, labels = net.inputs(STEPS * BATCH - 5), labels_for(net, STEPS * BATCH - 5)
    nets.export(copy.deepcopy(net), net.inputs(7), "net.onnx", dynamo)
    if kind is nets.Cnn and dynamo:
        without_batch_norms(net)
    traced = {k: torch.tensor(v) for k, v in initializers("net.onnx").items() if ".running_" in k}
    net.load_state_dict(traced, strict=False)  # tracing is a step for the running statistics
    np.savez("rows.npz", label=labels, **inputs)
    job = ["--model", "net.onnx", "--data", "rows.npz", "--no-shuffle", "--epochs", 1]
    job += ["--optimizer", "sgd", "--lr", RATE, "--batch-size", BATCH]
    result = train(*job, *["--loss", "loss"] * (net.task == "own"))
    assert result["steps"] == STEPS
    embeds = any(isinstance(m, torch.nn.Embedding | torch.nn.EmbeddingBag) for m in net.modules())
    assert ("  table: " in result["log"]) == embeds

    start = copy.deepcopy(net.state_dict())
    descend(net, inputs, labels)
    run(command("export", "--from", "run", "--to", "out.safetensors"))
    before, after = initializers("net.onnx"), load_file("out.safetensors")
    for name, wanted in net.state_dict().items():
        if wanted.is_floating_point():
            found = find_saved(name, start[name].numpy(), before, after)
            torch.testing.assert_close(
                found, wanted, atol=1e-4, rtol=0, msg=lambda m, n=name: n + m
            )
    moved = [
        (net.state_dict()[name] - start[name]).abs().max() for name, _ in net.named_parameters()
    ]
    assert np.median(moved) > 1e-3

    np.savez("new.npz", **net.inputs(300))
    check_served("new.npz", net.task, lambda s: s.softmax(1) if net.task == "multiclass" else s)


@pytest.mark.parametrize("kind", [nets.Gru, nets.Lstm])
@pytest.mark.parametrize("dynamo", [False, True])
def test_recurrent_weights_that_an_exporter_has_packed_are_trained(kind, dynamo):
    """The gates are reordered and joined, so PyTorch's result is exported too."""
    net = make(kind)
    inputs, labels = net.inputs(STEPS * BATCH - 5), labels_for(net, STEPS * BATCH - 5)
    nets.export(net, net.inputs(7), "net.onnx", dynamo, folding=not dynamo)
    np.savez("rows.npz", label=labels, **inputs)
    job = ["--model", "net.onnx", "--data", "rows.npz", "--no-shuffle", "--epochs", 1]
    train(*job, "--optimizer", "sgd", "--lr", RATE, "--batch-size", BATCH)
    np.savez("new.npz", **net.inputs(300))
    check_served("new.npz", net.task, lambda scores: scores.softmax(1))
    descend(net, inputs, labels)
    nets.export(net, net.inputs(7), "wanted.onnx", dynamo, folding=not dynamo)
    before, found, wanted = (initializers(f"{name}.onnx") for name in ("net", "out", "wanted"))
    for name, array in wanted.items():
        np.testing.assert_allclose(found[name], array, atol=1e-4, rtol=0, err_msg=name)
    packed = [name for name, array in wanted.items() if array.ndim == 3]
    assert len(packed) == 4
    assert all(np.abs(wanted[name] - before[name]).max() > 3e-4 for name in packed)


@pytest.mark.parametrize(("name", "n_gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("n_steps", [5, 32, 55])
def test_recurrent_layers_agree_with_onnxruntime_in_what_pytorch_does_not_write(
    name, n_gates, direction, n_steps
):
    net, n_ways = Net(), 1 + (direction == "bidirectional")
    shapes = [(n_gates * 4, 2), (n_gates * 4, 4), (n_gates * 8,)]
    states = [(3, 4), (3, 4), (12,)] if name == "LSTM" else [(3, 4)]
    weights, rest = ([net.weight(n_ways, *shape) for shape in it] for it in (shapes, states))
    activations = {"RNN": ["Sigmoid"], "GRU": ["Sigmoid", "Relu"]}.get(name, ["Sigmoid"] * 3)
    how = {"direction": direction, "hidden_size": 4, "n": 2 + (name == "LSTM")}
    how |= {"clip": 0.6, "activations": activations * n_ways} if n_steps == 5 else {}
    x, lengths = net.input("x", onnx.TensorProto.FLOAT, 3, 2), np.int32([n_steps, 1, n_steps - 2])
    outputs = getattr(net, name)(x, *weights, lengths, *rest, **how)
    onnx.save(net.model(**{f"y{i}": y for i, y in enumerate(outputs)}), "net.onnx")
    x = np.float32(net.dice.normal(size=(n_steps, 3, 2)))
    wanted = onnxruntime.InferenceSession("net.onnx").run(None, {"x": x})
    for found, array in zip(outputs_of("net.onnx", x=x).values(), wanted, strict=True):
        np.testing.assert_allclose(found, array, atol=1e-5, strict=True)


def test_label_smoothing_that_the_dynamo_exporter_drops_is_warned_of():
    net = make(nets.Tagger)
    net.weighted.label_smoothing = 0.1
    nets.export(net, net.inputs(7), "net.onnx", dynamo=True)
    np.savez("rows.npz", **net.inputs(BATCH))
    job = ["--model", "net.onnx", "--data", "rows.npz", "--loss", "loss", "--epochs", 1]
    assert "label_smoothing, which the exporter dropped" in train(*job)["log"]


def table_of_words(name, count, vocabulary):
    dice = random.Random(count)
    lines = ["label,a,b,c,d,p,q,r,s,t"]
    for _ in range(count):
        words = [dice.randrange(vocabulary) for _ in range(4)]
        numbers = [str(dice.randrange(1000)) for _ in range(5)]
        lines.append(",".join([str(words[0] % 2), *(f"w{word}" for word in words), *numbers]))
    return write(name, lines)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_table_that_has_grown_is_served_with_unknown_ids(dynamo):
    net = make(nets.DeepFm)
    nets.export(net, net.inputs(7), "net.onnx", dynamo)
    result = train("--model", "net.onnx", "--data", table_of_words("train.csv", 4000, 300))
    assert result["table_rows"] == 4 * 300
    check_served(table_of_words("new.csv", 500, 600), "binary")


@pytest.mark.parametrize("model", ["lr", "fm", "mlp", "deepfm", "wide-deep", "dcn", "dlrm"])
@pytest.mark.parametrize("kind", ["columns", "lists", "classes", "libffm"])
def test_built_in_models_are_served_with_unknown_ids(model, kind):
    def rows(name, count, vocabulary):
        dice = random.Random(count)
        draws = [[dice.randrange(vocabulary) for _ in range(6)] for _ in range(count)]
        if kind == "libffm":
            pairs = [
                [f"{i % 3}:{v}:{1 + v % 3}" for i, v in enumerate(d[d[0] % 3 :])] for d in draws
            ]
            return write(
                name, [f"{d[5] % 2} {' '.join(p)}" for d, p in zip(draws, pairs, strict=True)]
            )
        tags = ["|".join(f"t{v}" for v in d[2 : 3 + d[1] % 4]) for d in draws]
        labels = [d[0] % 3 if kind == "classes" else d[0] % 7 + d[1] / 64 for d in draws]
        lines = [f"{y},u{d[0]},{d[1]},{t}" for y, d, t in zip(labels, draws, tags, strict=True)]
        return write(name, ["label,user,amount,tags", *lines])

    job = ["--data", rows("train.txt", 2000, 40), "--model", model]
    train(*job, *["--list", "tags"] * (kind == "lists"))
    task = {"classes": "multiclass", "libffm": "binary"}.get(kind, "regression")
    check_served(rows("new.txt", 300, 80), task)


def test_a_large_table_is_served_from_external_data():
    train("--data", table_of_words("train.csv", 20000, 10000), "--dim", 64, "--model", "fm")
    check_served(table_of_words("new.csv", 200, 20000), "binary")
    assert pathlib.Path("out.onnx.data").stat().st_size > 8 << 20
    assert pathlib.Path("out.onnx").stat().st_size < 1 << 20
