"""An imported model takes a column of lists as one padded input."""

import random

import numpy as np
import pytest
from graphs import FLOAT, INT64, Net, outputs_of
from harness import command, digest, predict, refusal, run, train, write

LENGTH, ITEMS = 4, 12
JOB = ["--model", "net.onnx", "--epochs", 2, "--batch-size", 16]


def save_net(padding_row=None, mask=None, length=LENGTH, name="history"):
    """Each place in the history has weights of its own, so the order counts."""
    net = Net()
    history, item = net.input(name, INT64, length), net.input("item", INT64, 1)
    table = net.weight(ITEMS, 3, name="table")
    if padding_row is not None:
        net.weights[table][padding_row] = 0
    rows = net.Mul(net.Gather(table, history), net.Gather(table, item))
    if mask is not None:
        seen = net.Cast(net.Not(net.Equal(history, mask)), to=FLOAT)
        rows = net.Mul(rows, net.Unsqueeze(seen, [2]))
    net.save(scores=net.linear(net.Flatten(rows), 3 * LENGTH, 1))


def events(prefix=""):
    """Labels, candidates, and histories of 0 to 6 ids."""
    dice, ids = random.Random(1), [f"{prefix}{i}" for i in range(1, ITEMS - 1)]
    return [(i % 2, dice.choice(ids), dice.choices(ids, k=i % 7)) for i in range(100)]


def as_lists(rows, spell="|".join):
    lines = (f'{label},{item},"{spell(history)}"' for label, item, history in rows)
    return write("lists.csv", ["label,item,history", *lines])


def as_columns(rows, padding):
    padded = ([label, item, *([padding] * LENGTH + ids)[-LENGTH:]] for label, item, ids in rows)
    return write("padded.csv", ["label,item,a,b,c,d", *(",".join(map(str, it)) for it in padded)])


@pytest.mark.parametrize(
    ("prefix", "how", "padding"),
    [
        ("", {}, 0),
        ("", {"padding_row": ITEMS - 1, "mask": 3}, ITEMS - 1),
        ("", {"mask": -1}, -1),
        ("i", {}, ""),
        ("i", {"padding_row": 0}, 0),
        ("i", {"mask": ITEMS - 1}, ITEMS - 1),
        ("90", {"mask": 0}, ""),
    ],
)
def test_a_list_is_the_same_as_its_last_ids_padded_at_the_start(prefix, how, padding):
    save_net(**how)
    rows = events(prefix)
    lists, columns = as_lists(rows), as_columns(rows, padding)
    found = train(*JOB, "--data", lists, "--eval", lists, "--sequence", "history")
    kind = "hashed" if prefix else "as numbers"
    assert f'"history", {kind}, padded at the start with {padding or 0}\n' in found["log"]
    assert "enters as a hash" not in found["log"]
    if padding == -1:  # in columns, an index below 0 would be hashed
        arrays = np.loadtxt(columns, int, delimiter=",", skiprows=1)
        np.savez("padded.npz", label=arrays[:, 0], item=arrays[:, 1], history=arrays[:, 2:])
        columns, inputs = "padded.npz", []
    else:
        inputs = ["--input", "history=a-d"]
    wanted = train(*JOB, "--data", columns, "--eval", columns, *inputs, out="columns")
    assert found["model_digest"] == wanted["model_digest"]
    assert found["eval"]["loss"] == wanted["eval"]["loss"]
    assert predict(lists) == predict(columns, "columns")


@pytest.mark.parametrize("prefix", ["", "i"])
def test_lists_in_brackets_and_in_parquet_need_no_option(prefix, pa):
    save_net(padding_row=0)
    rows = events(prefix)
    wanted = digest(*JOB, "--data", as_lists(rows), "--list", "history")
    cast = str if prefix else int
    table = [{"label": y, "item": cast(i), "history": [*map(cast, ids)]} for y, i, ids in rows]
    pa.parquet.write_table(pa.Table.from_pylist(table), "lists.parquet")
    for data in (as_lists(rows, lambda ids: f"[{', '.join(ids)}]"), "lists.parquet"):
        assert digest(*JOB, "--data", data) == wanted
        assert digest(*JOB, "--data", data, "--input", "history=history") == wanted


def test_max_length_settles_an_open_size_and_a_lone_list_finds_its_input():
    job = [*JOB, "--data", as_lists(events()), "--sequence", "history"]
    save_net()
    wanted = digest(*job)
    save_net(length="steps", name="tokens")
    assert digest(*job, "--max-length", LENGTH) == wanted


@pytest.mark.optimised_only  # a sanitizer's library does not load into plain Python
def test_the_library_and_the_export_score_lists_as_predict_does(px):
    save_net(padding_row=0)
    data = as_lists(events())
    job = [*JOB, "--data", data, "--sequence", "history", "--categorical", "history"]
    assert "the same text is the same id in: item, history" in train(*job)["log"]
    wanted = np.array(predict(data), float)
    run(command("export", "--from", "run", "--to", "out.onnx"))
    run(command("encode", "--from", "run", "--data", data, "--to", "in.npz"))
    logits = outputs_of("out.onnx", **np.load("in.npz"))["scores"][:, 0]
    assert 1 / (1 + np.exp(-logits)) == pytest.approx(wanted, abs=1e-6)
    with px.Predictor("run") as model:
        rows = [{"item": item, "history": ids} for _, item, ids in events()]
        assert model.predict(rows) == pytest.approx(wanted, abs=1e-8)


def test_what_does_not_fit_is_refused_with_its_cause():
    save_net()
    job = [*JOB, "--data", as_lists(events())]
    train(*job, "--sequence", "history")
    for ids, message in [
        ("1|x", 'new.csv:3: column "history": "x" is not a whole number'),
        ("1|99", 'new.csv:3: item 4 of "history" is 99, but its table has 12 rows'),
    ]:
        data = write("new.csv", ["item,history", "1,2", f"1,{ids}"])
        assert message in refusal("predict", "--from", "run", "--data", data)
    assert "give --sequence COL" in refusal("train", *job)
    more = ["train", *JOB, "--data", write("more.csv", ["label,item,history,more", "1,1,1|2,3"])]
    message = refusal(*more, "--sequence", "history", "--input", "history=history,more")
    assert 'beside the list in column "history"' in message
    message = refusal(*more, "--sequence", "history,more")
    assert 'which input takes the list in column "more"' in message
