"""Operators that are made of many others, in what ONNX's own cases leave out."""

import numpy as np
import pytest
from graphs import FLOAT, INT64, Net, outputs_of, trained_weights
from harness import train
from test_onnx_cases import attempt

SIZES = {"b": 2, "i": 3, "j": 4, "k": 5, "l": 2, "A": 3}
EQUATIONS = "ij ji jA ii iji->j iii->i iijj->ji ij-> ij->j ,ij i,i i,j ij,jk ij,kj ji,jk->ki ij,j"
EQUATIONS += " j,ij ij,ij->i ij,ij-> bij,bj->bi bij,bkj->bik ibj,jkb->kib bijl,ljkA->Abki iij,jkk"
EQUATIONS += " ijk,jl->i bi,ijk,bj->bk ij,jk,kl,li ij,ij,ij->j"
BROADCASTS = [
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...j, j... -> ...i", (3, 2, 5, 4), (4, 5)),
    ("...ii->...i", (2, 3, 3)),
    ("...i,i", (4,), (4,)),
    ("ij,jk->ik", (3, 1), (4, 2)),
    ("bi,bi->bi", (1, 3), (2, 1)),
    ("bij,bjk->bik", (1, 1, 1), (1, 1, 1)),
    ("ij,jk->ik", (3, 0), (0, 2)),
]


@pytest.mark.parametrize("kind", [np.float32, np.int64])
def test_einsum_agrees_with_numpy(kind):
    net, outputs, wanted = Net(), {}, {}
    cases = [
        (text, *[[SIZES[index] for index in term] for term in text.split("->")[0].split(",")])
        for text in EQUATIONS.split()
    ]
    for number, (text, *shapes) in enumerate(cases + BROADCASTS):
        operands = [kind(net.dice.integers(-9, 9, shape)) for shape in shapes]
        outputs[f"{number}"] = net.Einsum(*operands, equation=text)
        wanted[f"{number}"] = text, np.einsum(text, *operands)
    found = outputs_of(net.save(**outputs))
    for name, (text, array) in wanted.items():
        np.testing.assert_array_equal(found[name], array, text, strict=True)


def test_logsumexp_neither_overflows_nor_loses_infinities():
    net = Net()
    x = np.float32([[1000, 1000], [-1000, -np.inf], [-np.inf, -np.inf], [np.inf, 0]])
    path = net.save(y=net.ReduceLogSumExp(net.input("x", FLOAT, 2), [1], keepdims=0))
    np.testing.assert_allclose(outputs_of(path, x=x)["y"], np.logaddexp(*x.T), rtol=1e-6)


def by_cross_entropy(net, logits):
    rows = net.Gather(net.Shape(logits), 0)
    return net.SoftmaxCrossEntropyLoss(logits, net.Range(0, rows, 1))


def by_einsum(net, logits):
    own = net.Einsum(logits, equation="ii->i")
    return net.Sub(net.ReduceLogSumExp(logits, [1], keepdims=0), own)


def by_mask(net, logits):
    own = net.Einsum(logits, net.EyeLike(logits), equation="ij,ij->i")
    return net.Sub(net.ReduceLogSumExp(logits, [1], keepdims=0), own)


@pytest.mark.parametrize("loss", [by_cross_entropy, by_einsum, by_mask])
def test_an_in_batch_softmax_trains_on_batches_of_any_size(loss):
    net = Net()
    w = net.weight(3, 3, name="w")
    q, items = net.input("q", FLOAT, 3), net.input("items", FLOAT, 3)
    net.save(loss=loss(net, net.Einsum(q, w, items, equation="bi,ij,cj->bc")))
    q, items = np.float32(net.dice.normal(size=(2, 13, 3)))
    np.savez("rows.npz", q=q, items=items)
    job = ["--data", "rows.npz", "--loss", "loss", "--optimizer", "sgd", "--lr", 0.5]
    train("--model", "net.onnx", *job, "--epochs", 1, "--batch-size", 8, "--no-shuffle")
    w = net.weights["w"]
    for rows in (np.s_[:8], np.s_[8:]):
        odds = np.exp(q[rows] @ w @ items[rows].T)
        errors = odds / odds.sum(1, keepdims=True) - np.eye(len(odds))
        w = w - 0.5 * q[rows].T @ errors @ items[rows] / len(odds)
    np.testing.assert_allclose(trained_weights()["w"], w, atol=1e-5)


@pytest.mark.parametrize(("name", "n_gates"), [("GRU", 3), ("LSTM", 4)])
def test_a_long_sequence_gives_what_its_parts_give_in_turn(name, n_gates):
    """The parts are short enough to be written out. The whole is a loop over blocks or, if its
    length is not known, over steps."""
    net = Net()
    x, layer, n = net.input("x", FLOAT, 2, 3), getattr(net, name), n_gates - 1
    weights = [net.weight(1, *shape) for shape in [(n_gates * 2, 3), (n_gates * 2, 2)]]
    head, *states = layer(net.Slice(x, [0], [20]), *weights, n=n)
    tail, *states = layer(net.Slice(x, [20], [37]), *weights, "", "", *states, n=n)
    unknown = net.Slice(x, [0], net.input("length", INT64))
    outputs = {"parts": net.Concat(head, tail, axis=0), "last": states[-1]}
    for way, whole in (("blocks", x), ("steps", unknown)):
        y, *states = layer(whole, *weights, n=n)
        outputs |= {way: y, f"last of {way}": states[-1]}
    x = np.float32(net.dice.normal(size=(37, 2, 3)))
    found = outputs_of(net.save(**outputs), x=x, length=[37])
    for way in ("blocks", "steps"):
        np.testing.assert_allclose(found[way], found["parts"], atol=1e-6)
        np.testing.assert_allclose(found[f"last of {way}"], found["last"], atol=1e-6)


def gru(net, *rest, **how):
    return net.GRU(np.ones((2, 1, 1)), np.ones((1, 3, 1)), np.ones((1, 3, 1)), *rest, **how)


def lstm(net, **how):
    return net.LSTM(np.ones((2, 1, 1)), np.ones((1, 4, 1)), np.ones((1, 4, 1)), **how)


WIDE = np.ones((2, 3))
REFUSALS = [
    (lambda net: net.Einsum(WIDE, equation="ijk"), "does not fit its operands"),
    (lambda net: net.Einsum(WIDE, equation="ij,j"), "does not fit its operands"),
    (lambda net: net.Einsum(WIDE, WIDE, equation="ij"), "does not fit its operands"),
    (lambda net: net.Einsum(WIDE, equation="ij->k"), "malformed"),
    (lambda net: net.Einsum(WIDE, equation="ij->ii"), "malformed"),
    (lambda net: net.Einsum(WIDE, equation="ii"), "axes of different sizes"),
    (lambda net: net.SoftmaxCrossEntropyLoss(WIDE, [3, 0]), "index 3 is not among the 3"),
    (lambda net: net.SoftmaxCrossEntropyLoss(WIDE, [0, -1]), "a label is negative"),
    (lambda net: net.SoftmaxCrossEntropyLoss(WIDE, [0]), "need the shape of its scores"),
    (lambda net: net.SoftmaxCrossEntropyLoss(WIDE, WIDE), "its labels must be integers"),
    (lambda net: net.GatherElements(WIDE, [[3]], axis=1), "index 3 is not among the 3"),
    (lambda net: net.EyeLike(WIDE, dtype=10), "float16"),
    (lambda net: gru(net, "", np.int32([3])), "more than the sequence has steps"),
    (lambda net: gru(net, hidden_size=2), "hidden_size"),
    (lambda net: gru(net, activations=["Sigmoid", "Softsign"]), '"Softsign" is not supported'),
    (lambda net: gru(net, activation_alpha=[1.0]), "activation_alpha of GRU"),
    (lambda net: lstm(net, input_forget=1), "input_forget=1 is not supported"),
]


def test_what_does_not_fit_is_refused_with_its_cause():
    for build, cause in REFUSALS:
        net = Net()
        done = attempt(net.save(y=build(net)), {})
        assert done.returncode == 2, cause
        assert cause in done.stderr, done.stderr
