"""Every kind of model, with a request for it and the outputs that the commands print.

Each function trains into the folder run, and returns serve's flags, the columns and the outputs."""

import functools
import pathlib
import shutil
import struct

import numpy as np
from events import job_of, pairs, printed, rows_of
from graphs import clicks_net
from harness import ROOT, clicks, train, write

FIXTURES = ROOT / "tests/fixtures"
SHORT = ["--epochs", 1, "--batch-size", 50]


def columns_of(name, without=()):
    """As texts."""
    rows = rows_of(name)
    return {key: np.array([row[key] for row in rows]) for key in rows[0] if key not in without}


def predicted(data):
    return np.array(printed("predict", "--from", "run", "--data", data))


def _one(data):
    return {"prediction": predicted(data)[:, 0].astype(float)}


def _classes(data):
    found = predicted(data)
    return {"class": found[:, 0], "prediction": found[:, 1:].astype(float)}


def _clicks(*flags):
    train("--data", clicks("train.csv", 400), "--label", "clicked", *SHORT, *flags)
    columns = columns_of(clicks("new.csv", 40, 2), ["clicked"])
    columns["user_id"] = columns["user_id"].astype(np.int64)
    columns["price"] = np.array([it or "nan" for it in columns["price"]], np.float32)
    return [], columns, _one("new.csv")


def _recommender(kind):
    train(*job_of(kind, 400), *SHORT)
    return [], columns_of("train.csv", ["label", "query"]), _one("train.csv")


def regression():
    lines = [f"s{i % 7},{i % 11},{1e6 * (i % 7) + i % 11}" for i in range(300)]
    train("--data", write("train.csv", ["shop,size,label", *lines]), *SHORT)
    return [], columns_of("train.csv", ["label"]), _one("train.csv")


def labels():
    train(*job_of("mmoe", 400), *SHORT)
    found = predicted("train.csv")
    wanted = dict(zip(["click", "sale", "amount"], found[:, :3].astype(float).T, strict=True))
    return [], columns_of("train.csv", [*wanted, "size"]), {**wanted, "size.class": found[:, 3]}


def top_items():
    train(*job_of("two-tower", 400), *SHORT)
    flags = ["--items", "train.csv", "--top", 3]
    found = np.array(printed("recommend", "--from", "run", "--data", pairs("q.csv", 9, 1), *flags))
    item, brand, scores = found[:, 1:].T.reshape(3, 9, 3)
    wanted = {"item": item, "brand": brand, "prediction": scores.astype(float)}
    return flags, columns_of("q.csv", ["item", "brand"]), wanted


def typed_columns():
    """Lists and vectors as rows of a matrix, a time, a flag, and ids that no float holds."""
    dice = np.random.default_rng(1)
    tags = np.sort(dice.choice(["", "a", "b", "c,d"], (60, 3)))
    columns = {
        "tags": tags,
        "vector": dice.normal(size=(60, 2)).astype(np.float32),
        "at": dice.integers(10**9, 2 * 10**9, 60),
        "flag": dice.random(60) < 0.5,
        "big": np.uint64(2**64 - 9) + dice.integers(0, 8, 60).astype(np.uint64),
        "rating": dice.choice([4.1, 0.3], 60).astype(np.float32),
        "count": dice.integers(-99, 99, 60).astype(np.int8),
    }
    fields = [[f'"{"|".join(filter(None, it))}"' for it in tags]]
    fields += [[" ".join(map(str, it)) for it in columns["vector"]]]
    fields += [map(str, it) for it in list(columns.values())[2:]]
    lines = map(",".join, zip(*fields, map(str, np.arange(60) % 2), strict=True))
    data = write("train.csv", [",".join([*columns, "label"]), *lines])
    roles = ["--list", "tags", "--vector", "vector", "--time", "at", "--numeric", "count"]
    train("--data", data, *roles, "--categorical", "flag,big,rating", "--lr", 0.1, *SHORT)
    return [], columns, _one(data)


def _fixture(name):
    shutil.copytree(FIXTURES / name, "run")
    return pathlib.Path("run/data")


def libsvm():
    rows = _fixture("v1-fm-libsvm").read_text().splitlines()
    return [], {"features": np.array([it.partition(" ")[2] for it in rows])}, _classes("run/data")


def images():
    data = _fixture("v1-mlp-idx").read_bytes()
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    pixels = np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    return [], {"pixels": pixels}, _classes("run/data")


def no_header():
    lines = [f"{i % 2},a{i % 6},{i % 5}.5" for i in range(100)]
    train("--data", write("train.csv", lines), "--label", 1, *SHORT)
    fields = np.array([it.split(",") for it in lines])
    return [], {"2": fields[:, 1], "3": fields[:, 2].astype(float)}, _one("train.csv")


def imported_arrays():
    net, scores = clicks_net()
    dice = np.random.default_rng(1)
    arrays = {"ids": dice.integers(0, 20, (100, 2)), "x": dice.normal(size=(100, 1)).astype("f4")}
    np.savez("train.npz", label=arrays["ids"][:, 0] % 2, **arrays)
    train("--model", net.save(scores=scores), "--data", "train.npz", *SHORT)
    return [], arrays, _one("train.npz")


def imported_columns():
    return [], columns_of(_fixture("v7-imported-lists"), ["label"]), _one("run/data")


KINDS = {it: functools.partial(_clicks, "--model", it) for it in ("lr", "fm", "mlp", "deepfm")}
KINDS |= {it: functools.partial(_clicks, "--model", it) for it in ("wide-deep", "dcn", "dlrm")}
KINDS |= {"halves": functools.partial(_clicks, "--row-type", "f16", "--dim", 4)}
KINDS |= {it: functools.partial(_recommender, it) for it in ("din", "two-tower", "rank")}
KINDS |= {it.__name__: it for it in (regression, labels, top_items, typed_columns, no_header)}
KINDS |= {it.__name__: it for it in (libsvm, images, imported_arrays, imported_columns)}


def check_outputs(found, wanted):
    for name, values in wanted.items():
        assert found[name].shape == values.shape
        if values.dtype == float:
            np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-9)
        else:
            assert found[name].tolist() == values.tolist()
