"""--pretrained and --freeze, with files that NumPy and pyarrow write."""

import os
import signal

import numpy as np
import pytest
from events import HISTORY, histories
from harness import (
    LIMIT,
    await_step,
    children,
    command,
    digest,
    refusal,
    run,
    summary,
    train,
    write,
)

IDS = [f"i{number}" for number in range(50)]  # the histories have ten more
VECTORS = np.random.default_rng(0).normal(0, 0.3, (50, 5)).astype(np.float32)
FROZEN = ["--pretrained", "item=items.npz", "--freeze", "item"]


def job_with_items(count=300):
    np.savez("items.npz", ids=IDS, vectors=VECTORS)
    return ["--data", histories("train.csv", count), *HISTORY, "--hidden", 8]


def embeddings(ids=IDS, source="run"):
    write("ids.csv", ["item", *ids])
    job = ["--column", "item", "--data", "ids.csv", "--to", "out.npz"]
    run(command("embed", "--from", source, *job))
    with np.load("out.npz") as found:
        return found["vector"]


def test_every_form_of_file_gives_meaning_to_ids_that_training_never_saw(pa):
    ids, vectors = np.arange(-100, 500), np.random.default_rng(1).normal(size=(600, 3))
    rows = pa.table({"item": ids, "label": (vectors[:, 0] > 0).astype(int)})
    pa.parquet.write_table(rows[:400], "train.parquet")
    pa.csv.write_csv(rows[400:], "test.csv")
    single = vectors.astype(np.float32)
    np.savez("integers.npz", ids.astype(">i2"), np.asfortranarray(vectors))
    np.savez_compressed("texts.npz", item=ids.astype(str), count=ids, embeddings=single)
    np.savez("bytes.npz", ids=ids[::-1].astype("S"), vectors=single[::-1])
    pa.parquet.write_table(pa.table({"key": ids, "floats": vectors.tolist()}), "integers.parquet")
    lists = pa.FixedSizeListArray.from_arrays(single.ravel(), 3)
    texts = pa.array([f"{it}.0" for it in ids]).dictionary_encode()
    table = pa.table({"vector": lists, "label": ids, "id": texts})
    pa.parquet.write_table(table, "texts.parquet", row_group_size=70)
    job = ["--data", "train.parquet", "--eval", "test.csv", "--categorical", "item", "--epochs", 5]
    runs = [
        train(*job, "--pretrained", f"item={name}", "--freeze", "item")
        for name in ["integers.npz", "texts.npz", "bytes.npz", "integers.parquet", "texts.parquet"]
    ]
    assert runs[0]["eval"]["auc"] > 0.98
    assert "dim 3" in runs[0]["log"]
    assert "for 100% of its values" in runs[0]["log"]
    assert len({it["model_digest"] for it in runs}) == 1


@pytest.mark.parametrize(
    "flags",
    [
        ["--model", "deepfm", "--embedding-l2", 100],
        ["--optimizer", "momentum", "--l2", 0.1, "--staleness", 2],
        ["--optimizer", "adam", "--min-count", 2, "--wire", "bf16"],
        ["--optimizer", "ftrl", "--row-type", "f16"],
    ],
)
def test_frozen_vectors_stay_while_the_other_ids_learn(flags):
    job = [*job_with_items(), *FROZEN, *flags]
    train(*job, "--epochs", 1, out="short")
    train(*job, "--epochs", 2)
    assert np.array_equal(embeddings(), VECTORS.astype(np.float16) if "f16" in flags else VECTORS)
    assert not np.array_equal(embeddings(["i55"]), embeddings(["i55"], "short"))


def test_vectors_that_are_not_frozen_are_a_start_as_are_those_of_a_warm_start():
    job = [*job_with_items(), "--epochs", 1]
    gentle = ["--sparse-optimizer", "sgd", "--sparse-lr", 0.1]
    train(*job, *gentle, "--pretrained", "history=items.npz", out="first")
    assert 0 < np.abs(embeddings(source="first") - VECTORS).max() < 0.1
    train(*job, *FROZEN, "--init-from", "first", out="second")
    assert np.array_equal(embeddings(source="second"), VECTORS)
    assert "are now trained" in train(*job, "--init-from", "second")["log"]
    assert 0 < np.abs(embeddings() - VECTORS).max() < 0.1


def test_a_killed_job_ends_with_the_same_bits_and_its_vectors_frozen(start, monkeypatch):
    job = [*job_with_items(1500), *FROZEN, "--batch-size", 20, "--epochs", 10, "--loop-steps", 10]
    expected = digest(*job, out="calm", workers=2, servers=2)
    job = ["train", *job, "--out", "run"]
    mpirun = start(command(*job, "--checkpoint-every", 10, workers=2))
    await_step(mpirun, 40)
    os.kill(children(mpirun.pid)[-1], signal.SIGKILL)
    mpirun.communicate(timeout=LIMIT)
    assert "resuming at step" in run(command(*job, "--resume", workers=2, servers=1)).stderr
    assert summary()["model_digest"] == expected
    assert np.array_equal(embeddings(), VECTORS)
    np.savez("items.npz", ids=IDS[1:], vectors=VECTORS[1:])
    monkeypatch.chdir("calm")
    log = refusal("train", "../run/job.yaml", "--resume", "--epochs", 11)
    assert "the frozen ids or vectors of --pretrained differ" in log


def test_a_search_keeps_the_vectors_and_their_size():
    job = [*job_with_items(), *FROZEN, "--epochs", 1, "--trials", 12]
    log = run(command("tune", *job, "--out", "run")).stderr
    assert "trial 12" in log
    assert "--dim" not in log
    assert np.array_equal(embeddings(), VECTORS)


def test_a_file_that_hardly_fits_the_data_draws_warnings():
    job = job_with_items()
    np.savez("items.npz", ids=["i1", "I2", "null", "NA"], vectors=VECTORS[:4])
    log = train(*job, *FROZEN, "--epochs", 1)["log"]
    assert "most of its values have no vector" in log
    assert "2 of its ids are empty or read as missing" in log


def test_a_bad_file_or_job_is_refused_with_its_cause():
    job = ["train", *job_with_items()]
    two = VECTORS[:2]
    for arrays, message in [
        ({"ids": ["7", "7.0"], "vectors": two}, 'row 2: the id "7" has a vector in an earlier row'),
        ({"ids": IDS[:2], "vectors": [[1], [np.nan]]}, 'row 2: the id "i1" has a NaN'),
        ({"ids": IDS[:2], "vectors": [[1e39], [1]]}, "an infinity"),
        ({"ids": IDS, "vectors": two}, "one id for each row"),
        ({"ids": np.array(IDS[:2], object), "vectors": two}, "dtype=str"),
        ({"ids": [0.5, 1], "vectors": two}, "holds fractions"),
        ({"ids": IDS[:2], "vectors": two[:, 0]}, "has no vectors"),
        ({"vectors": two}, "has no ids"),
        ({"a": IDS[:2], "b": IDS[:2], "vectors": two}, "not clear which are the ids"),
        ({"ids": [], "vectors": two[:0]}, "has no rows"),
    ]:
        np.savez("bad.npz", **arrays)
        assert message in refusal(*job, "--pretrained", "item=bad.npz")
    for flags, message in [
        ([*FROZEN, "--dim", 4], "vectors of 5 numbers, but the model's --dim is 4"),
        ([*FROZEN, "--ttl", 9], "cannot go with --ttl"),
        ([*FROZEN, "--model", "lr"], "has no embeddings"),
        ([*FROZEN, "--pretrained", "history=items.npz"], "from items.npz already"),
        (["--freeze", "item"], "has no vectors to keep"),
        (["--pretrained", "items.npz"], "is not COL=FILE"),
        (["--pretrained", "itme=items.npz"], 'Did you mean "item"'),
        (["--pretrained", "price=items.npz"], "name it in --categorical"),
        (["--pretrained", "item=train.csv"], "neither an .npz nor a Parquet file"),
    ]:
        assert message in refusal(*job, *flags)


def test_a_bad_parquet_file_is_refused_with_its_row(pa):
    job = ["train", *job_with_items(), "--pretrained", "item=bad.parquet"]
    for second, message in [(None, "no vector"), ([1.0], "a vector of 1"), ([1.0, None], "a NaN")]:
        table = pa.table({"id": ["a", "b"], "vector": [[1.0, 2.0], second]})
        pa.parquet.write_table(table, "bad.parquet")
        assert f'row 2: the id "b" has {message}' in refusal(*job)


def test_a_history_takes_the_ids_under_its_candidates_name():
    job = job_with_items()
    np.savez("items.npz", id=np.arange(len(IDS)), item=IDS, vectors=VECTORS)
    train(*job, "--pretrained", "history=items.npz", "--freeze", "item", "--epochs", 1)
    np.testing.assert_array_equal(embeddings(), VECTORS)
