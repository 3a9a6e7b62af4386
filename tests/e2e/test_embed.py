"""The embed command, with NumPy and pyarrow as its readers."""

import os
import pathlib

import numpy as np
import pytest
from events import HISTORY, SMALL, histories, job_of, printed, rows_of
from graphs import trained_weights
from harness import command, refusal, run, train, write


def embed(*args, to="out.npz", **where):
    """Returns the file's arrays, and the log."""
    log = run(command("embed", "--from", "run", *args, "--to", to, **where)).stderr
    with np.load(to) as arrays:
        return dict(arrays), log


def test_products_of_queries_and_items_are_the_scores_of_recommend():
    train(*job_of("two-tower", 600), "--epochs", 2)
    rows = rows_of("train.csv")
    write("queries.csv", ["history,user,note", "i1|i7,u1,é", ',u2,"a, b"', "i3,new,"])
    items, _ = embed("--items", "train.csv")
    queries, _ = embed("--data", "queries.csv", "--carry", "user,note", workers=2, servers=1)
    distinct = list(dict.fromkeys((row["item"], row["brand"]) for row in rows))
    assert list(zip(items["item"], items["brand"], strict=True)) == distinct
    assert queries["note"].tolist() == ["é", "a, b", ""]
    assert items["vector"].dtype == np.float32
    products = queries["vector"] @ items["vector"].T
    search = ["--data", "queries.csv", "--items", "train.csv", "--carry", "user", "--top", 99]
    found = printed("recommend", "--from", "run", *search)
    assert len(found) == products.size
    for user, _, item, brand, score in found:
        product = products[queries["user"].tolist().index(user), distinct.index((item, brand))]
        assert product == pytest.approx(float(score), abs=1e-6)


def test_a_columns_embeddings_are_those_that_the_exported_model_looks_up():
    data = ["--data", histories("train.csv", 300), *HISTORY]
    train(*data, *SMALL, "--model", "deepfm", "--buckets", 0, "--epochs", 1)
    write("lists.csv", ["history", "i5|i3|i5", "never|i8|NA", '""'])
    found, log = embed("--column", "history", "--data", "lists.csv")
    assert found["history"].tolist() == ["i5", "i3", "i8"]
    assert "1 of its 4 ids are left out" in log
    write("rows.csv", ["history,price,item", *(f"{it},0,{it}" for it in found["history"])])
    run(command("encode", "--from", "run", "--data", "rows.csv", "--to", "keys.npz"))
    weights = trained_weights()
    table = dict(zip(weights["id_table.keys"], weights["id_table"][:-1], strict=True))
    with np.load("keys.npz") as encoded:
        assert np.array_equal(found["vector"], [table[key][:4] for key in encoded["keys"][:, 0]])


@pytest.mark.parametrize(
    ("texts", "ids"),
    [
        (b"7 -3 9007199254740993 7.0", [7, -3, 9007199254740993]),
        (b"7 007 18446744073709551615", ["7", "007", "18446744073709551615"]),
        ("a żółw 🐢".encode(), ["a", "żółw", "🐢"]),
        (b"a caf\xe9", [b"a", b"caf\xe9"]),
    ],
)
def test_both_formats_give_the_ids_back_as_they_were(pa, texts, ids):
    rows = [{"id": text, "label": label} for text in texts.split() for label in (0, 1, 1)]
    pa.parquet.write_table(pa.Table.from_pylist(rows), "train.parquet")
    data = ["--data", "train.parquet", "--categorical", "id", *SMALL, "--epochs", 1]
    train(*data)
    job = ["--column", "id", "--data", "train.parquet"]
    arrays, _ = embed(*job)
    run(command("embed", "--from", "run", *job, "--to", "out.parquet"))
    table = pa.parquet.read_table("out.parquet")
    assert arrays["id"].tolist() == ids
    assert table.to_pydict() == {"id": ids, "vector": arrays["vector"].tolist()}
    assert table["vector"].type == pa.list_(pa.float32(), 4)
    for name in ("out.npz", "out.parquet"):
        assert "for 100% of its values" in train(*data, "--pretrained", f"id={name}")["log"]


def test_a_mistake_is_named_and_leaves_the_files_alone():
    train(*job_of("din", 200), "--epochs", 1)
    write("new.csv", ["item", "never"])
    write("old.npz", ["kept"])
    os.link("train.csv", "train.npz")
    column = ["--data", "train.csv", "--column"]
    inside = next(pathlib.Path("run/checkpoints").glob("step-*")) / "out.npz"
    for args, to, message in [
        (["--items", "train.csv"], "old.npz", "no vectors of queries and items"),
        (["--data", "train.csv"], "old.npz", "give --column"),
        ([*column, "itme"], "old.npz", 'Did you mean "item"'),
        ([*column, "price"], "old.npz", "has the type numeric"),
        ([*column, "item", "--carry", "price"], "old.npz", "--carry is for the vectors of queries"),
        ([*column, "item", "--items", "train.csv"], "old.npz", "both say what to write"),
        (["--data", "new.csv", "--column", "item"], "old.npz", "none of its 1 ids"),
        (["--data", "new.csv", "--column", "history"], "old.npz", 'lacks column "history"'),
        ([*column, "item"], "run/summary.json", "neither .npz nor .parquet"),
        ([*column, "item"], "train.npz", "an input of this command"),
        ([*column, "item"], inside, "in a checkpoint"),
    ]:
        assert message in refusal("embed", "--from", "run", *args, "--to", to)
    assert pathlib.Path("old.npz").read_text() == "kept\n"
    lost = ["embed", "--from", "run", *column, "item", "--to", "train.csv/out.npz"]
    assert "train.csv" in refusal(*lost, status=1)
