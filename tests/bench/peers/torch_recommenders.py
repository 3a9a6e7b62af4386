"""din, mmoe or two-tower in one PyTorch process, in the ways that DeepFM has: eager, with sparse
gradients for the table; or with the dense part compiled, and a table whose sparse Adagrad is
written by hand or is FBGEMM's."""

import argparse
import pathlib

import numpy as np
import recommenders
import stopwatch
import torch
import workload
from click_log import BATCH, DIMS, EXPERTS, FACTOR_LIMIT, HIDDEN, LOW_ACCUMULATOR, RATE, TEMPERATURE
from torch import nn
from torch_compiled import dense_step, fused_bags, grouped, update_rows


def read(path):
    """The arrays of one of event_log.py's files, and the size of the table."""
    rows = dict(np.load(path))
    return rows, int(rows.pop("total"))


def field_names(rows):
    return [name for name in rows if name.startswith("field.")]


def batches_of(rows, net, one_shape=False):
    """With `one_shape`, each has room for as many ids of histories as the fullest."""
    names, history, room = field_names(rows), getattr(net, "history", None), 0
    firsts = range(0, len(rows["numbers"]), BATCH)
    if one_shape and history is not None:
        lengths = (rows[names[history]] != recommenders.ABSENT).sum(1)
        room = np.add.reduceat(lengths, firsts).max()
    for first in firsts:
        columns = {name: it[first : first + BATCH] for name, it in rows.items()}
        yield recommenders.batch_of([columns.pop(it) for it in names], columns, history, room)


def new_net(model, rows):
    names, dim = field_names(rows), DIMS[model]
    if model == "two-tower":
        n_query = names.index("field.item")
        n_fields = n_query, len(names) - n_query
        return recommenders.TwoTower(n_fields, (0, 0), dim, HIDDEN, TEMPERATURE)
    shape = len(names), rows["numbers"].shape[1], dim, HIDDEN
    shares = np.nanmean(rows["labels"], axis=0)
    if model == "din":
        net = recommenders.Din(*shape, names.index("field.history"), names.index("field.item"))
    else:
        net = recommenders.Mmoe(*shape, [(1, recommenders.log_loss, 1)] * len(shares), EXPERTS)
    net.start_at(np.log(shares / (1 - shares)))
    return net


def eager(net, table):
    """Each way returns its step, and the table that this trains."""
    weights = [table.requires_grad_(), *net.parameters()]
    optimizer = torch.optim.Adagrad(weights, RATE, initial_accumulator_value=LOW_ACCUMULATOR)

    def step(bags, batch):
        optimizer.zero_grad()
        net(recommenders.look_up(table, bags, sparse=True), batch).backward()
        optimizer.step()

    return step, table


def compiled_net(net):
    def loss_of(weights, *inputs):
        return torch.func.functional_call(net, weights, inputs)

    return dense_step(net, loss_of, LOW_ACCUMULATOR)


def by_hand(net, table):
    train_dense = compiled_net(net)
    state = torch.stack([table, torch.full_like(table, LOW_ACCUMULATOR)], dim=1)

    def step(bags, batch):
        slopes = train_dense(recommenders.look_up(state[:, 0], bags), batch)
        keys, places, starts = grouped(bags["ids"])
        owners, shares = (bags[it].index_select(0, places) for it in ("owners", "shares"))
        sums = recommenders.look_up(slopes, {"ids": owners, "shares": shares, "starts": starts})
        update_rows([state], keys, [sums])

    return step, state[:, 0]


def with_fbgemm(net, table):
    train_dense = compiled_net(net)
    fused = fused_bags(table, table.shape[1], "MEAN", LOW_ACCUMULATOR)

    def step(bags, batch):
        rows = fused(bags["ids"], nn.functional.pad(bags["starts"], (0, 1), value=len(bags["ids"])))
        rows.backward(train_dense(rows.detach(), batch))

    return step, fused.split_embedding_weights()[0]


WAYS = {"eager": eager, "compiled": by_hand, "fbgemm": with_fbgemm}


def scored(net, table, rows):
    for bags, batch in batches_of(rows, net):
        yield net.scores(recommenders.look_up(table, bags), batch), batch


def losses_over_catalogue(net, table, train, held):
    """Each held-out batch's cross-entropy among the items of both files."""
    both = {name: np.concatenate([held[name], train[name]]) for name in train}
    _, firsts, places = np.unique(both["items"], return_index=True, return_inverse=True)
    catalogue = {name: it[firsts] for name, it in both.items()}
    items = torch.cat([vectors for (_, vectors), _ in scored(net, table, catalogue)])
    own = torch.from_numpy(places[: len(held["items"])]).split(BATCH)
    for ((queries, _), _), wanted in zip(scored(net, table, held), own, strict=True):
        yield nn.functional.cross_entropy(queries / TEMPERATURE @ items.T, wanted)


@torch.no_grad()
def held_out_loss(net, table, train, held):
    if isinstance(net, recommenders.TwoTower):
        return np.mean([it.item() for it in losses_over_catalogue(net, table, train, held)])
    return np.mean([net.loss(*it).item() for it in scored(net, table, held)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=DIMS)
    parser.add_argument("rows", type=pathlib.Path, help="a folder from event_log.py")
    parser.add_argument("way", choices=WAYS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    workload.tune(stopwatch.CORES, args.seed)
    (train, n_ids), (held, _) = (read(args.rows / f"{stem}.npz") for stem in ("train", "eval"))
    table = torch.zeros(n_ids, DIMS[args.model])
    table[:-1].uniform_(-FACTOR_LIMIT, FACTOR_LIMIT)
    net = new_net(args.model, train)
    step, table = WAYS[args.way](net, table)
    batches = list(batches_of(train, net, one_shape=args.way != "eager"))
    rate = BATCH * stopwatch.rate_of(lambda it: step(*it), batches, workload.WARM_UP_STEPS)
    stopwatch.report(figure=rate, loss=held_out_loss(net, table, train, held))


if __name__ == "__main__":
    main()
