"""What a user gets from other libraries without tuning.

Usage: quality_peers.py lightgbm|linear|deepfm FOLDER SEED. It trains on train.csv, and writes its
predictions for eval.csv to predictions.txt in the current folder.
"""

import copy
import pathlib
import sys
import time

import numpy as np
import pandas as pd
import stopwatch


def read(folder):
    """Text and columns named *_id are categories. Those that training lacks are missing."""
    train, held = (pd.read_csv(folder / f"{stem}.csv") for stem in ("train", "eval"))
    label = train.pop("label").to_numpy()
    held = held[train.columns].copy()
    for name in train:
        if name.endswith("_id") or not pd.api.types.is_numeric_dtype(train[name]):
            train[name] = train[name].fillna("").astype("category")
            codes = train[name].cat.categories.get_indexer(held[name].fillna(""))
            held[name] = pd.Categorical.from_codes(codes, dtype=train[name].dtype)
    return train, label, held


def is_binary(label):
    return len(np.unique(label)) == 2


def fit_predict(classifier, regressor, train, label, held):
    if is_binary(label):
        return classifier.fit(train, label).predict_proba(held)[:, 1]
    return regressor.fit(train, label).predict(held)


def lightgbm(train, label, held, seed):
    from lightgbm import LGBMClassifier, LGBMRegressor

    options = {"random_state": seed, "verbose": -1}
    return fit_predict(LGBMClassifier(**options), LGBMRegressor(**options), train, label, held)


def encode(train, held):
    """For each part: its numbers, squashed and standardised; and its ids, with 0 for unknown."""
    ids = list(train.select_dtypes("category"))
    firsts = np.cumsum([1] + [len(train[name].cat.categories) for name in ids])
    numbers = [part.drop(columns=ids).to_numpy(np.float32) for part in (train, held)]
    numbers = [np.sign(part) * np.log1p(np.abs(part)) for part in numbers]
    mean, deviation = np.nanmean(numbers[0], 0), np.nanstd(numbers[0], 0) + 1e-6
    parts = []
    for part, values in zip((train, held), numbers, strict=True):
        codes = np.array([part[name].cat.codes for name in ids], np.int64).reshape(-1, len(part)).T
        scaled = np.nan_to_num((values - mean) / deviation)
        parts.append((scaled, np.where(codes < 0, 0, codes + firsts[:-1])))
    return parts, firsts[-1]


def linear(train, label, held, _):
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression, Ridge

    def one_hot(numbers, ids):
        starts = np.arange(len(ids) + 1) * ids.shape[1]
        hot = sparse.csr_matrix((np.ones(ids.size), ids.ravel(), starts), (len(ids), n_ids))
        return sparse.hstack([hot, numbers], format="csr")

    parts, n_ids = encode(train, held)
    train, held = (one_hot(*part) for part in parts)
    return fit_predict(LogisticRegression(max_iter=1000), Ridge(), train, label, held)


def fit_with_adam(model, loss_on, n_rows):
    """Adam at 0.001 in batches of 512. A tenth of the rows validates it: an epoch with no lower
    loss divides the rate by ten, and the second in a row ends it."""
    import torch

    order = torch.randperm(n_rows)
    validation, rest = order[: len(order) // 10], order[len(order) // 10 :]
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    lowest, n_worse = np.inf, 0
    for _ in range(100):
        for rows in rest[torch.randperm(len(rest))].split(512):
            optimizer.zero_grad()
            loss_on(rows).backward()
            optimizer.step()
        if (loss := loss_on(validation).item()) < lowest:
            lowest, n_worse, best = loss, 0, copy.deepcopy(model.state_dict())
        elif (n_worse := n_worse + 1) == 2:
            break
        else:
            optimizer.param_groups[0]["lr"] /= 10
    model.load_state_dict(best)


def deepfm(train, label, held, seed):
    """Dim 16 and hidden 256,128."""
    import torch
    from torch import nn

    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    parts, n_ids = encode(train, held)
    train, held = ([torch.from_numpy(array) for array in part] for part in parts)
    binary, n_numbers = is_binary(label), train[0].shape[1]
    mean, deviation = (0, 1) if binary else (label.mean(), label.std())
    targets = torch.from_numpy(np.float32((label - mean) / deviation))
    loss_of = nn.BCEWithLogitsLoss() if binary else nn.MSELoss()
    inputs = 16 * train[1].shape[1] + n_numbers
    layers = [nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1)]
    table = nn.Embedding(n_ids, 17)
    model = nn.ModuleList([table, nn.Linear(n_numbers, 1), nn.Sequential(*layers)])
    nn.init.normal_(table.weight[1:], std=0.01)
    nn.init.zeros_(table.weight[0])

    def score(numbers, ids):
        factors, weights = table(ids).split([16, 1], dim=2)
        pairs = (factors.sum(1).square().sum(1) - factors.square().sum((1, 2))) / 2
        dense = model[1](numbers) + model[2](torch.cat([factors.flatten(1), numbers], dim=1))
        return weights.sum((1, 2)) + pairs + dense.squeeze(1)

    def loss_on(rows):
        return loss_of(score(train[0][rows], train[1][rows]), targets[rows])

    fit_with_adam(model, loss_on, len(label))
    scores = score(*held).detach()
    return (scores.sigmoid() if binary else scores * deviation + mean).numpy()


if __name__ == "__main__":
    peer = {"lightgbm": lightgbm, "linear": linear, "deepfm": deepfm}[sys.argv[1]]
    __import__({"linear": "sklearn.linear_model", "deepfm": "torch"}.get(sys.argv[1], "lightgbm"))
    start = time.perf_counter()
    np.savetxt("predictions.txt", peer(*read(pathlib.Path(sys.argv[2])), int(sys.argv[3])))
    stopwatch.report(seconds=time.perf_counter() - start)
