"""two-tower, its recall, and recommend."""

import collections

import numpy as np
import pytest
from events import HISTORY, job_of, pairs, printed, rows_of, scores_of
from harness import command, digest, refusal, run, train, write

ITEMS = [f"i{i},b{i % 4}" for i in range(60)]


def recommended(queries, items, *flags, **where):
    return printed(
        "recommend", "--from", "run", "--data", queries, "--items", items, *flags, **where
    )


def all_scores(queries, items):
    """By predict, on every pair."""
    lines = [f"{row['user']},{row['history']},{item}" for row in queries for item in items]
    found = scores_of(write("every.csv", ["user,history,item,brand", *lines]))
    return found.reshape(len(queries), len(items))


def test_recall_and_loss_are_those_of_the_whole_catalogue():
    pairs("test.csv", 150, 1)
    with open("test.csv", "a") as file:
        file.write("u1,cold,i1,b0\n")
    job = [*job_of("two-tower", 3000), "--dim", 8, "--epochs", 3, "--temperature", 0.2]
    found = train(*job, "--eval", "test.csv", "--top", 5, workers=2)["eval"]
    known, held = (
        [f"{row['item']},{row['brand']}" for row in rows_of(it)] for it in ("train.csv", "test.csv")
    )
    items = sorted({*known, *held})
    scores = all_scores(rows_of("test.csv"), items)
    own = scores[range(len(held)), [items.index(it) for it in held]]
    assert (found["items"], found["top"]) == (len(items), 5)
    assert found["recall"] == pytest.approx(((scores > own[:, None]).sum(1) < 5).mean())
    losses = np.log(np.exp(scores / 0.2).sum(1)) - own / 0.2
    assert found["loss"] == pytest.approx(losses.mean(), rel=1e-5)
    counts = collections.Counter(known)
    shares = [max(counts[it], 0.5) / len(known) for it in held]
    assert found["baseline_loss"] == pytest.approx(-np.log(shares).mean(), rel=1e-5)
    assert found["recall"] > 0.6  # 0.75 for each taste's five most popular, and 0.42 for any five


def test_recommend_prints_the_best_items_from_files_of_one_side():
    train(*job_of("two-tower", 600), "--epochs", 2)
    queries = rows_of(pairs("both.csv", 9, 1))
    lines = [f"={i},{row['history']},{row['user']}" for i, row in enumerate(queries)]
    write("queries.csv", ["note,history,user", *lines])
    write("items.csv", ["item,brand", *ITEMS, *ITEMS[:9]])
    found = recommended("queries.csv", "items.csv", "--top", 3, "--carry", "user,note")
    scores = all_scores(queries, ITEMS)
    wanted = [
        [row["user"], f"'={i}", str(rank + 1), *ITEMS[best].split(",")]
        for i, row in enumerate(queries)
        for rank, best in enumerate(np.argsort(-scores[i])[:3])
    ]
    assert [row[:-1] for row in found] == wanted
    best = -np.sort(-scores)[:, :3].ravel()
    np.testing.assert_allclose([float(row[-1]) for row in found], best, atol=1e-6)
    plain = [row[2:] for row in found]
    assert recommended("both.csv", write("bare.csv", ITEMS), "--top", 3, workers=2) == plain
    assert len(recommended("queries.csv", "items.csv", "--top", 500)) == 9 * 60
    write("few.csv", ["item", "i1"])
    job = ["recommend", "--from", "run", "--data", "queries.csv", "--items"]
    assert 'lacks column "brand"' in refusal(*job, "few.csv")
    assert "has no items" in refusal(*job, write("none.csv", ["item,brand"]))


def test_ids_alone_make_a_job_and_files_of_one_column():
    rows = [f"{row['user']},{row['item']}" for row in rows_of(pairs("all.csv", 1500))]
    train("--data", write("train.csv", ["user,item", *rows]), "--item", "item")
    found = recommended(write("users.csv", ["user", "u2", "u9"]), "train.csv", "--top", 2)
    assert [int(row[1][1:]) % 6 for row in found] == [2, 2, 3, 3]
    items = write("items.csv", ["item", "i0", "i3", "i2"])
    assert [row[1] for row in recommended("users.csv", items, "--top", 1)] == ["i2", "i3"]


@pytest.mark.optimised_only
def test_python_recommends_as_the_command_does(px, pa):
    train(*job_of("two-tower", 600), "--epochs", 2)
    items = [dict(zip(["item", "brand"], it.split(","), strict=True)) for it in ITEMS]
    queries = [{"user": "u1", "history": "i1|i7"}, {"user": "u2", "history": "i8"}]
    with px.Predictor("run") as model:
        places, scores = model.recommend(queries, items, top=4)
        assert model.embed(items, "item").shape == (60, 4)
        pair = queries[0] | items[places[0, 0]]
        assert model.predict(pair) == pytest.approx([scores[0, 0]], abs=1e-6)
        with pytest.raises(px.InputError, match='lacks column "item"'):
            model.predict(queries)
    write("queries.csv", ["user,history", "u1,i1|i7", "u2,i8"])
    found = recommended("queries.csv", write("items.csv", ITEMS), "--top", 4)
    assert [row[1] for row in found] == [f"i{it}" for it in places.ravel()]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "two-tower"], "Name them with --item"),
        (["--item", "item", "--model", "mlp"], "--item is for --model two-tower"),
        (["--item", "item", "--label", "brand"], "positive pairs"),
        (["--item", "1-4", "--header"], "describe the query"),
        (["--item", "brand", "--ignore", "brand"], "describe the item"),
        (["--item", "item", "--cross", "item+user"], "cannot be crossed"),
        (["--item", "item", "--batch-size", 1], "needs from 2"),
    ],
)
def test_jobs_that_make_no_sense_are_refused(flags, message):
    assert message in refusal("train", "--data", pairs("train.csv", 99), *HISTORY, *flags)


def test_negative_rows_are_not_taken_for_pairs_and_other_models_do_not_recommend():
    job = job_of("din", 99)
    assert "has a label" in refusal("train", "--data", "train.csv", "--item", "item")
    train(*job, "--epochs", 1)
    files = ["--data", "train.csv", "--items", "train.csv"]
    assert "holds a din model" in refusal("recommend", "--from", "run", *files)


def test_a_row_with_no_item_is_a_bad_row_and_is_never_recommended():
    rows = [f"u{i % 7},-i{i % 5}" for i in range(100)]
    job = ["--item", "item", "--epochs", 1]
    dirty = write("dirty.csv", ["user,item", *rows[:50], "u1,", "u2,NA", *rows[50:]])
    message = refusal("train", "--data", dirty, *job, "--no-shuffle")
    assert "dirty.csv:52: the row has no value for --item" in message
    clean = digest("--data", write("clean.csv", ["user,item", *rows]), *job)
    assert digest("--data", dirty, *job, "--skip-bad-rows", 2) == clean
    queries = write("queries.csv", ["user", "u1"])
    found = recommended(queries, dirty, "--verbatim")
    assert sorted(row[1] for row in found) == [f"-i{i}" for i in range(5)]
    guarded = run(command("recommend", "--from", "run", "--data", queries, "--items", dirty))
    assert guarded.stdout.count("\"'-i") == 5
    assert "5 printed fields got an apostrophe" in guarded.stderr
