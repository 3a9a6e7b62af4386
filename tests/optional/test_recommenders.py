"""The scores, losses and gradients of the recommenders against their twins in PyTorch.

paramux first trains for a while, so that no weight is still at a start that hides a term. The twin
takes those weights in f64, and both go on with SGD. After one step, a weight has moved by its
gradient. The twin reads the CSV file itself, and takes from paramux only the key of each id and
the scaled numbers, which tests/e2e/test_export.py holds to their definitions.
"""

import dataclasses

import events
import numpy as np
import pandas as pd
import pytest
import recommenders
import torch
from graphs import trained_weights
from harness import command, loops, run, train
from torch import nn

import paramux

ROWS, DIM, MAX_LENGTH, TEMPERATURE = 150, 6, 4, 0.3
SEQUENCE = [*events.HISTORY, "--max-length", MAX_LENGTH]
# One large step, after which rounding is small beside the gradients; and three, the last short.
ONE_STEP, THREE_STEPS = (1000, 1024), (64, 0.25)
both_passes = pytest.mark.parametrize("steps", [ONE_STEP, THREE_STEPS], ids=["one", "three"])
with_and_without_weights = pytest.mark.parametrize("weighted", [False, True])


@dataclasses.dataclass
class Case:
    rows: pd.DataFrame  # of text
    flags: list
    fields: list  # the columns of ids, in the twin's order
    twin: nn.Module
    layers: dict  # the twin's, by paramux's names
    predictions: object  # the twin's scores -> what paramux predicts
    columns: dict  # the rest of a batch
    history: int | None = None
    still: tuple = ()  # the weights that have no gradient


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def named(net, prefix=""):
    *hidden, output = (it for it in net if isinstance(it, nn.Linear))
    numbered = {f"{prefix}hidden{i}": it for i, it in enumerate(hidden, 1)}
    return numbered | {f"{prefix}output": output}


def encoded(rows):
    rows.to_csv("encoded.csv", index=False)
    run(command("encode", "--from", "start", "--data", "encoded.csv", "--to", "encoded.npz"))
    with np.load("encoded.npz") as found:
        return dict(found)


def places_in_table(case, keys):
    """For each field, (rows, ids). An empty history has the id of the empty text."""
    in_file = [name for name in case.rows if name in case.fields]
    for name in case.fields:
        lists = [text.split("|")[-MAX_LENGTH:] for text in case.rows[name]]
        ids = sorted({it for each in lists for it in each})
        alone = case.rows.iloc[[0] * len(ids)].assign(history="i0").assign(**{name: ids})
        found = encoded(alone[case.rows.columns])["keys"][:, in_file.index(name)]
        places = {it: keys.tolist().index(key) for it, key in zip(ids, found, strict=True)}
        padded = np.full((len(lists), MAX_LENGTH), recommenders.ABSENT)
        for row, each in zip(padded, lists, strict=True):
            row[: len(each)] = [places[it] for it in each]
        yield padded


def take_weights(case, start):
    """Returns the twin's weights by paramux's names, as views in paramux's layout."""
    table = nn.Parameter(torch.zeros(start["id_table"].shape, dtype=torch.float64))
    views = {"id_table": table.detach()}
    for name, layer in case.layers.items():
        views[f"{name}.weight"] = layer.weight.detach().T
        if layer.bias is not None:
            views[f"{name}.bias"] = layer.bias.detach()[None]
    assert {*views, "id_table.keys"} == set(start)
    assert len(views) == 1 + len([*case.twin.parameters()])
    for name, view in views.items():
        assert view.shape == start[name].shape, name
        view.copy_(torch.tensor(start[name]))
    return table, views


def assert_agrees(case, hidden, steps, weighted):
    flags = [*case.flags, "--dim", DIM, "--hidden", ",".join(map(str, hidden)), "--buckets", 0]
    if weighted:
        case.columns["weights"] = np.random.default_rng(0).choice([0.25, 1, 3], len(case.rows))
        case.rows["weight"] = case.columns["weights"]
        flags += ["--weight", "weight"]
    case.rows.to_csv("train.csv", index=False)
    warm_up = ["--optimizer", "adam", "--lr", 0.01, "--init-std", 0.3, "--epochs", 1]
    train("--data", "train.csv", *flags, *warm_up, "--batch-size", 16, out="start")
    start = trained_weights("start")
    case.twin.double()
    table, views = take_weights(case, start)
    fields = list(places_in_table(case, start["id_table.keys"]))
    case.columns["numbers"] = encoded(case.rows)["numbers"].astype(float)

    def scores_and_batch(part):
        columns = {name: it[part] for name, it in case.columns.items()}
        room = len(case.rows) * MAX_LENGTH  # as the compiled peer pads, which must change nothing
        bags, batch = recommenders.batch_of(
            [it[part] for it in fields], columns, case.history, room
        )
        return case.twin.scores(recommenders.look_up(table, bags), batch), batch

    with paramux.Predictor("start") as model, torch.no_grad():
        wanted = case.predictions(scores_and_batch(slice(None))[0])
        found = model.predict(case.rows.to_dict("records"))
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)

    size, rate = steps
    sgd = ["--optimizer", "sgd", "--lr", rate, "--batch-size", size, "--epochs", 1, "--no-shuffle"]
    train("--data", "train.csv", "--init-from", "start", *sgd)
    optimizer = torch.optim.SGD([table, *case.twin.parameters()], rate)
    for first in range(0, len(case.rows), size):
        optimizer.zero_grad()
        loss = case.twin.loss(*scores_and_batch(slice(first, first + size)))
        loss.backward()
        optimizer.step()
    if steps == ONE_STEP:
        assert loops()[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    end = trained_weights()
    for name, view in views.items():
        wanted, found = view.numpy() - start[name], end[name].astype(float) - start[name]
        # f32 rounds the weight in each step, and a gradient's terms, which may cancel.
        rounding = np.finfo(np.float32).eps * (2 * np.abs(start[name]).max() + rate)
        assert name in case.still or np.abs(wanted).max() > 100 * rounding, f"{name} hardly moved"
        tolerance = 1e-5 * np.abs(wanted).max() + rounding
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, err_msg=name)


def with_price(rows, name="price", seed=1):
    return rows.assign(**{name: np.random.default_rng(seed).random(len(rows)).round(2).astype(str)})


def assert_has_awkward_histories(rows):
    lists = [text.split("|") for text in rows["history"]]
    assert [""] in lists
    assert any(len(it) > MAX_LENGTH for it in lists)
    assert any(len(set(it[-MAX_LENGTH:])) < len(it[-MAX_LENGTH:]) for it in lists)
    assert any(item in it[-MAX_LENGTH:] for item, it in zip(rows["item"], lists, strict=True))


@both_passes
@with_and_without_weights
@pytest.mark.parametrize("fields", [["history", "item"], ["user", "item", "history"]], ids="-".join)
def test_din(fields, weighted, steps):
    rows = read(events.histories("made.csv", ROWS))
    rows = rows.assign(user=[f"u{i % 7}" for i in range(ROWS)])[[*fields, "price", "label"]]
    assert_has_awkward_histories(rows)
    hidden, history = [9, 5], fields.index("history")
    twin = recommenders.Din(len(fields), 1, DIM, hidden, history, fields.index("item"))
    layers = named(twin.deep) | {"match": twin.match}
    layers |= {"attention1": twin.attention[0], "attention1.output": twin.attention[2]}
    columns = {"labels": rows[["label"]].to_numpy(float)}
    flags = ["--model", "din", *SEQUENCE]
    case = Case(rows, flags, fields, twin, layers, lambda it: it[:, 0].sigmoid(), columns, history)
    assert_agrees(case, hidden, steps, weighted)


@both_passes
@with_and_without_weights
@pytest.mark.parametrize("hidden", [[7], [9, 5], [9, 7, 5]], ids=str)
def test_mmoe(hidden, weighted, steps):
    rows = with_price(read(events.outcomes("made.csv", ROWS)))
    rows.loc[::11, "size"] = ""
    amounts = pd.to_numeric(rows["amount"], errors="coerce")
    mean, deviation = amounts.mean(), amounts.std(ddof=0)
    labels = [
        rows["click"].astype(float),
        rows["sale"].map({"no": 0, "yes": 1}),
        rows["size"].map({"L": 0, "M": 1, "S": 2}),
        (amounts - mean) / deviation,
    ]
    assert all(0 < it.isna().sum() < ROWS for it in labels[1:])
    heads = [
        (1, recommenders.log_loss, 1),
        (1, recommenders.log_loss, 3),
        (3, recommenders.class_loss, 0.5),
        (1, recommenders.half_squared_error, 2),
    ]
    twin = recommenders.Mmoe(2, 1, DIM, hidden, heads, n_experts=3)
    layers = {"experts1": twin.firsts, "gates": twin.gates}
    for i, expert in enumerate(twin.experts, 1):
        layers |= {f"expert{i}.hidden{n}": it for n, it in enumerate(expert[::2], 2)}
    for i, tower in enumerate(twin.towers, 1):
        layers[f"tower{i}.output"] = tower[-1]
        layers |= {f"tower{i}.hidden{len(hidden)}": it for it in tower[:-1:2]}

    def predictions(scores):
        click, sale, size, amount = scores
        each = [click.sigmoid(), sale.sigmoid(), size.softmax(1), amount * deviation + mean]
        return torch.cat(each, dim=1)

    flags = ["--model", "mmoe", "--experts", 3, "--labels", "click,sale:3,size:0.5,amount:2"]
    columns = {"labels": np.stack(labels, axis=1)}
    case = Case(rows, flags, ["user", "item"], twin, layers, predictions, columns)
    assert_agrees(case, hidden, steps, weighted)


@both_passes
@with_and_without_weights
def test_two_tower(weighted, steps):
    """In three steps, an item's share of the data is not its share of a batch."""
    rows = with_price(read(events.pairs("made.csv", ROWS)), "age")
    rows["price"] = rows["item"].str[1:] + ".5"
    assert_has_awkward_histories(rows)
    items = pd.factorize(rows["item"])[0]
    assert len(set(items[-20:])) < 20
    hidden, fields = [9, 5], ["user", "history", "item", "brand"]
    twin = recommenders.TwoTower((2, 2), (1, 1), DIM, hidden, TEMPERATURE)
    layers = named(twin.towers[0], "query.") | named(twin.towers[1], "item.")
    columns = {"items": items, "log_shares": np.log(np.bincount(items) / ROWS)[items]}
    flags = ["--item", "item,brand,price", "--temperature", TEMPERATURE, *SEQUENCE]
    case = Case(rows, flags, fields, twin, layers, lambda it: (it[0] * it[1]).sum(1), columns)
    assert_agrees(case, hidden, steps, weighted)


@with_and_without_weights
def test_listwise_loss(weighted):
    """A group's rows are scattered. Some groups have one row, and some no gain."""
    rows = with_price(read(events.lists("made.csv", 40)))
    grades = rows["label"].astype(float).groupby(rows["query"])
    assert grades.size().min() == 1
    assert grades.max().min() == 0
    hidden = [9, 5]
    twin = recommenders.Ranker(1, 1, DIM, hidden)
    columns = {"labels": rows[["label"]].to_numpy(float), "groups": pd.factorize(rows["query"])[0]}
    flags = ["--model", "mlp", "--task", "rank", "--group", "query"]
    case = Case(rows, flags, ["item"], twin, named(twin.deep), lambda it: it[:, 0], columns)
    case.still = ("output.bias",)  # a softmax ignores what all scores share
    assert_agrees(case, hidden, ONE_STEP, weighted)
