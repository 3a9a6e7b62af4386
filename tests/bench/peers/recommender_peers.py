"""What a user gets from other libraries for a history, and for ranking, without tuning.

Usage: recommender_peers.py din|ranker FOLDER SEED. It trains on a set of recommender_sets.py, and
writes its predictions for the held-out rows to predictions.txt in the current folder.
"""

import pathlib
import sys
import time

import numpy as np
import pandas as pd
import stopwatch
from click_log import MAX_LENGTH
from quality_peers import fit_with_adam


def encode(train, held):
    """Each part's fields as (rows, ids), with 0 for an unknown id; and the size of the table."""
    from recommenders import ABSENT

    places = {}

    def field_of(texts, space, width, learns):
        ids = np.full((len(texts), width), ABSENT, np.int32)
        for row, text in zip(ids, texts, strict=True):
            keys = [(space, it) for it in text.split("|")[-width:]]
            for key in keys if learns else ():
                places.setdefault(key, len(places) + 1)
            row[: len(keys)] = [places.get(key, 0) for key in keys]
        return ids

    columns = [("user_id", "user", 1), ("history", "item", MAX_LENGTH), ("item_id", "item", 1)]
    parts = [
        [field_of(part[name], *how, learns=part is train) for name, *how in columns]
        for part in (train, held)
    ]
    return parts, len(places) + 1


def din(folder, seed):
    """The twin of paramux's din, with its default sizes and starting weights."""
    import recommenders
    import torch
    from torch import nn

    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    options = {"dtype": str, "keep_default_na": False}
    train, held = (pd.read_csv(folder / f"{stem}.csv", **options) for stem in ("train", "eval"))
    (known, unknown), n_ids = encode(train, held)
    labels = train[["label"]].to_numpy(np.float32)
    table, net = nn.Embedding(n_ids, 16), recommenders.Din(3, 0, 16, (128, 64), 1, 2)
    nn.init.normal_(table.weight[1:], std=0.02)
    nn.init.zeros_(table.weight[0])
    net.start_at([np.log(labels.mean() / (1 - labels.mean()))])

    def inputs(fields, **columns):
        columns["numbers"] = np.zeros((len(fields[0]), 0), np.float32)
        bags, batch = recommenders.batch_of(fields, columns, net.history)
        return recommenders.look_up(table.weight, bags), batch

    def loss_on(rows):
        return net(*inputs([it[rows.numpy()] for it in known], labels=labels[rows.numpy()]))

    fit_with_adam(nn.ModuleList([table, net]), loss_on, len(labels))
    return net.scores(*inputs(unknown)).detach().sigmoid().numpy()


def ranker(folder, seed):
    from lightgbm import LGBMRanker
    from sklearn.datasets import load_svmlight_files

    files = [folder / f"{stem}.libsvm" for stem in ("train", "eval")]
    train, grades, queries, held, _, _ = load_svmlight_files(files, query_id=True)
    order, sizes = np.argsort(queries, kind="stable"), np.unique(queries, return_counts=True)[1]
    model = LGBMRanker(random_state=seed, verbose=-1)
    return model.fit(train[order], grades[order], group=sizes).predict(held)


if __name__ == "__main__":
    peer = {"din": din, "ranker": ranker}[sys.argv[1]]
    __import__({"din": "torch", "ranker": "lightgbm"}[sys.argv[1]])
    start = time.perf_counter()
    np.savetxt("predictions.txt", peer(pathlib.Path(sys.argv[2]), int(sys.argv[3])))
    stopwatch.report(seconds=time.perf_counter() - start)
