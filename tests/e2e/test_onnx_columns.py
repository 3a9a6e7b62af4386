"""Columns reach an imported model as its graph expects: labels, sequences, fields and padding."""

import random

import numpy as np
import onnx
import pytest
from graphs import BOOL, FLOAT, INT64, Net, outputs_of, trained_weights
from harness import ROOT, command, predict, run, train, write

APART = "these columns read one table"
WORDS = 30


def encoded(data, source="run"):
    run(command("encode", "--from", source, "--data", data, "--to", "encoded.npz"))
    with np.load("encoded.npz") as found:
        return dict(found)


def log_loss(net, logits, label):
    return net.ReduceMean(net.Sub(net.Softplus(logits), net.Mul(label, logits)), keepdims=0)


def amounts():
    """30% are positive whatever the amount."""
    lines = [f"{1000 + i // 10},{int(i % 10 < 3)}" for i in range(1000)]
    return ["--data", write("rows.csv", ["x,y", *lines]), "--loss", "loss", "--model", "net.onnx"]


@pytest.mark.parametrize("layout", ["apart", "in one input", "no prediction", "losses of rows"])
def test_a_label_that_the_loss_reads_is_not_scaled(layout):
    net = Net()
    if layout == "in one input":
        x, y = net.Split(net.input("row", FLOAT, 2), axis=1, num_outputs=2, n=2)
    else:
        x, y = net.input("x", FLOAT, 1), net.input("y", FLOAT, 1)
    logits = net.linear(x, 1, 1)
    first = {"no prediction": {}, "losses of rows": {"each": net.Mul(y, logits)}}
    net.save(**first.get(layout, {"p": net.Sigmoid(logits)}), loss=log_loss(net, logits, y))
    log = train(*amounts(), "--optimizer", "sgd", "--lr", 1, "--epochs", 60, "--batch-size", 1000)
    rows = np.hstack(list(encoded("rows.csv").values()))
    assert rows[:, 1].tolist() == [i % 10 < 3 for i in range(1000)]
    assert (rows[:, 0].mean(), rows[:, 0].std()) == pytest.approx((0, 1), abs=0.01)
    assert "not scaled, as they are labels or codes: y\n" in log["log"]
    if layout not in first:
        assert np.array(predict("rows.csv"), float) == pytest.approx(0.3, abs=0.01)


def test_a_prediction_does_without_the_column_of_the_loss():
    net = Net()
    logits = net.Mul(net.input("x", FLOAT, 1), net.weight(1))
    net.save(p=logits, loss=log_loss(net, logits, net.input("y", FLOAT, 1)))
    train(*amounts(), "--epochs", 1)
    assert encoded("rows.csv")["x"].std() == pytest.approx(1, abs=0.01)
    assert predict(write("new.csv", ["x", 1000])) == predict("rows.csv")[:1]


def test_a_float_that_is_cast_to_an_index_or_compared_is_not_scaled():
    net = Net()
    kind, stock, amount = net.Split(net.input("x", FLOAT, 3), axis=1, num_outputs=3, n=3)
    rows = net.Gather(net.weight(5), net.Cast(kind, to=INT64))
    net.save(scores=net.Sum(rows, net.Cast(net.Equal(stock, 0.0), to=FLOAT), amount))
    write(
        "rows.csv",
        ["label,kind,stock,amount", *(f"{i % 2},{i % 5},{i % 3},{i}" for i in range(99))],
    )
    assert (
        "labels or codes: kind, stock\n"
        in train("--model", "net.onnx", "--data", "rows.csv")["log"]
    )
    found = encoded("rows.csv")["x"]
    assert found[:, :2].tolist() == [[i % 5, i % 3] for i in range(99)]
    assert found[:, 2].std() == pytest.approx(1, abs=0.01)


def words(columns, count=400, blanks=()):
    """Every column draws from the same texts."""
    dice = random.Random(1)
    texts = [*(f"w{i}" for i in range(WORDS)), *blanks]
    rows = [[str(i % 2), *dice.choices(texts, k=len(columns))] for i in range(count)]
    return write("rows.csv", [",".join(row) for row in [["label", *columns], *rows]])


def pooled(net, rows):
    return net.ReduceSum(rows, [1], keepdims=0)


def masked(net, rows, mask):
    return net.Mul(rows, net.Unsqueeze(net.Cast(mask, to=FLOAT), [2]))


def history_and_candidate(net, table, ids):
    history, candidate = net.Split(ids, [2, 1], axis=1, n=2)
    return net.Mul(*(pooled(net, net.Gather(table, x)) for x in (history, candidate)))


def masked_sequence(net, table, ids):
    return pooled(net, masked(net, net.Gather(table, ids), net.Greater(ids, 0)))


def fields(net, table, ids):
    return pooled(net, net.Gather(table, ids))


def fields_with_offsets(net, table, ids):
    return history_and_candidate(net, table, net.Add(ids, [0, 10, 20]))


def fields_one_by_one(net, table, ids):
    return net.Sum(*(net.Gather(table, net.Gather(ids, i, axis=1)) for i in range(3)))


def masked_fields_side_by_side(net, table, ids):
    rows = masked(net, net.Gather(table, ids), net.Greater(ids, 0))
    return net.linear(net.Flatten(rows), 12, 4)


def masked_fields_in_pairs(net, table, ids):
    rows = masked(net, net.Gather(table, ids), net.Greater(ids, 0))
    return net.Sub(net.Pow(pooled(net, rows), 2.0), pooled(net, net.Pow(rows, 2.0)))


def job_for(build, **data):
    net = Net()
    hidden = build(net, net.weight(30, 4, name="table"), net.input("ids", INT64, 3))
    model = net.save(scores=net.linear(hidden, 4, 1))
    return ["--model", model, "--data", words("abc", **data), "--epochs", 1]


@pytest.mark.parametrize(
    ("build", "vocabularies", "warns"),
    [
        (history_and_candidate, 1, False),
        (masked_sequence, 1, False),
        (fields_with_offsets, 3, False),
        (fields, 3, True),
        (fields_one_by_one, 3, True),
        (masked_fields_side_by_side, 3, True),
        (masked_fields_in_pairs, 3, True),
    ],
)
def test_a_sequence_shares_its_ids_and_fields_do_not(build, vocabularies, warns):
    result = train(*job_for(build))
    assert result["table_rows"] == vocabularies * WORDS
    assert (f"warning: a, b, c: {APART}" in result["log"]) == warns
    assert ("the same text is the same id in: a, b, c" in result["log"]) == (vocabularies == 1)
    assert "enters as a hash" not in result["log"]


@pytest.mark.parametrize(("share", "vocabularies"), [("none", 3), ("a+b", 2)])
def test_share_overrules_the_graph(share, vocabularies):
    result = train(*job_for(history_and_candidate), "--share", share)
    assert result["table_rows"] == vocabularies * WORDS
    assert APART not in result["log"]


MASKS = {
    "not equal": (0, lambda net, ids: net.Not(net.Equal(ids, 0))),
    "above": (0, lambda net, ids: net.Greater(ids, 0)),
    "at least": (0, lambda net, ids: net.GreaterOrEqual(ids, 1)),
    "cast": (0, lambda net, ids: net.Cast(ids, to=BOOL)),
    "not negative": (-1, lambda net, ids: net.Not(net.Less(ids, 0))),
    "last": (29, lambda net, ids: net.Not(net.Equal(29, ids))),
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_finds_the_padding_among_hashed_ids_and_nothing_else(kind):
    padding, mask = MASKS[kind]
    net = Net()
    history, item = net.input("history", INT64, 3), net.input("item", INT64, 1)
    table = net.weight(30, 4)
    seen = mask(net, history)
    mean = pooled(net, masked(net, net.Gather(table, history), seen))
    logits = net.linear(net.Mul(mean, pooled(net, net.Gather(table, item))), 4, 1)
    count = net.ReduceSum(net.Cast(seen, to=FLOAT), [1])
    net.save(count=count, loss=log_loss(net, logits, net.input("label", FLOAT, 1)))
    data = words(["a", "b", "c", "item"], blanks=["", str(padding)] * 8)
    train("--model", "net.onnx", "--data", data, "--loss", "loss", "--input", "history=a-c")
    cells = np.loadtxt(data, str, delimiter=",", skiprows=1)[:, 1:]
    wanted = np.char.startswith(cells[:, :3], "w").sum(1)
    assert [float(line) for line in predict(data)] == wanted.tolist()
    ids = encoded(data)
    assert (
        ((ids["history"] == ids["item"]) == (cells[:, :3] == cells[:, 3:]))[
            np.char.startswith(cells[:, 3], "w")
        ]
    ).all()


def test_the_padding_row_of_a_growing_table_reads_as_zeros_here_and_in_the_export():
    net = Net()
    table = net.weight(30, 4, name="table")
    net.weights[table][0] = 0
    rows = pooled(net, net.Gather(table, net.input("ids", INT64, 3)))
    model = net.model(scores=net.MatMul(rows, net.weight(4, 1)))
    onnx.save(model, "net.onnx")
    result = train("--model", "net.onnx", "--data", words("abc", blanks=["", "0"]))
    assert result["table_rows"] == WORDS + 1
    write("new.csv", ["a,b,c", "0,,0", "w1,0,", "0,0,w1", "w1,w1,0"])
    found = np.array(predict("new.csv"), float)
    assert found[0] == 0.5
    assert found[1] == found[2] != found[3]
    weights = trained_weights()
    assert not weights["table"][weights["table.keys"].tolist().index(0)].any()
    run(command("export", "--from", "run", "--to", "out.onnx"))
    logits = outputs_of("out.onnx", **encoded("new.csv"))["scores"][:, 0]
    assert 1 / (1 + np.exp(-logits)) == pytest.approx(found, abs=1e-6)


@pytest.mark.parametrize(
    ("use", "warning"),
    [
        (lambda net, ids: net.Greater(ids, 5), "computes with its value in compare"),
        (lambda net, ids: net.Mod(ids, 2), "computes with its value"),
        (lambda net, ids: net.Or(net.Equal(ids, 0), net.Equal(ids, 1)), "one padding id"),
        (lambda net, ids: net.Equal(*net.Split(ids, [2, 1], axis=1, n=2)), "is compared with"),
    ],
)
def test_what_a_hash_defeats_is_warned_of(use, warning):
    def build(net, table, ids):
        bonus = net.ReduceSum(net.Cast(use(net, ids), to=FLOAT), [1])
        return net.Add(fields(net, table, ids), bonus)

    (line,) = [line for line in train(*job_for(build))["log"].splitlines() if warning in line]
    assert line.startswith('warning: column "a"')


def test_a_model_of_format_3_keeps_its_scaled_labels_and_its_ids():
    """It has a masked history, a candidate, a row of zeros and a loss of its own."""
    fixture = ROOT / "tests/fixtures/v3-imported-loss"
    data, wanted = fixture / "data", np.loadtxt(fixture / "expected.txt")
    assert np.array(predict(data, fixture), float) == pytest.approx(wanted, rel=1e-5)
    train("--data", data, "--init-from", fixture, "--lr", 0)
    assert np.array(predict(data), float) == pytest.approx(wanted, rel=1e-5)
    rows = encoded(data)
    assert rows["label"].mean() == pytest.approx(0, abs=1e-6)
    assert not np.intersect1d(rows["history"], [0, *rows["item"][:, 0]]).size


@pytest.mark.parametrize(
    ("ending", "warns"),
    [
        (lambda net, x: net.Gather(net.Sigmoid(x), [0], axis=1), True),
        (lambda net, x: net.Gather(net.Softmax(x), [1], axis=1), True),
        (lambda net, x: net.Clip(net.Sigmoid(net.linear(x, 2, 1)), 1e-7, 0.999), True),
        (lambda net, x: net.ReduceProd(net.Sigmoid(x), [1]), True),
        (lambda net, x: net.Flatten(net.Sigmoid(net.linear(x, 2, 1))), False),
        (lambda net, x: net.linear(net.Sigmoid(x), 2, 1), False),
        (lambda net, x: net.ReduceSum(net.Mul(net.Sigmoid(x), x), [1]), False),
    ],
)
def test_a_probability_that_is_taken_for_a_logit_is_warned_of(ending, warns):
    net = Net()
    net.save(out=ending(net, net.linear(net.input("x", FLOAT, 1), 1, 2)))
    data = write("rows.csv", ["label,x", *(f"{i % 2},{i}" for i in range(20))])
    assert ("taken for a logit" in train("--model", "net.onnx", "--data", data)["log"]) == warns
