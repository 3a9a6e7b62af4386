"""Lists, shared keys, crosses, weights, held-out and skipped rows, groups, carried columns."""

import csv
import json
import math
import pathlib
import random

import pytest
from harness import clicks, command, digest, entropy, predict, refusal, run, train, write

EXACT = ["--model", "lr", "--optimizer", "sgd", "--lr", 0.5, "--batch-size", 10**6, "--epochs", 9]


def numbers(data):
    return [float(line) for line in predict(data)]


@pytest.mark.parametrize(("pooling", "divide"), [("sum", lambda _: 1), ("mean", len)])
def test_a_list_is_its_ids_pooled(pooling, divide):
    dice = random.Random(2)
    rows = [(i % 2, dice.sample(range(1, 9), dice.randrange(4))) for i in range(300)]
    pairs = [" ".join(f"{k}:{1 / divide(keys)}" for k in keys) or "0:1" for _, keys in rows]
    write("a.svm", [f"{label} {text}" for (label, _), text in zip(rows, pairs, strict=True)])
    train("--data", "a.svm", *EXACT)
    expected = numbers("a.svm")
    for flags, separator in [
        ([], " | "),
        (["--list-separator", "space"], " "),
        (["--list-separator", ","], ","),
    ]:
        write(
            "a.csv", ["label;tags", *(f"{y};{separator.join(map(str, keys))}" for y, keys in rows)]
        )
        result = train("--data", "a.csv", "--list", "tags", "--pooling", pooling, *flags, *EXACT)
        assert result["table_rows"] == 9
        assert numbers("a.csv") == pytest.approx(expected, abs=1e-6)


def test_a_list_is_never_taken_for_a_number():
    write(
        "a.csv", ["label;tags;x", *(f"{i % 2};{i % 3 + 1} 10{i % 2};{i % 2},5" for i in range(99))]
    )
    result = train("--data", "a.csv", "--list", "tags", "--list-separator", "space", "--buckets", 0)
    assert "decimal commas" in result["log"]
    assert result["table_rows"] == 3 + 2


def test_columns_share_their_ids():
    write(
        "a.csv", ["label,item,history", *(f"{i % 2},{i % 7},{i % 5}|{i % 9}" for i in range(400))]
    )
    job = ["--data", "a.csv", "--list", "history", "--categorical", "item"]
    assert train(*job)["table_rows"] == 7 + 9
    assert train(*job, "--share", "item+history")["table_rows"] == 9
    assert "holds no categories" in refusal("train", *job, "--share", "item+label")


def test_a_cross_lets_a_linear_model_see_a_pair():
    write(
        "a.csv",
        ["label,a,b", *(f"{(i + i // 2) % 2},x{i % 2},{i // 2 % 2 + 1}" for i in range(400))],
    )
    job = ["--data", "a.csv", "--eval", "a.csv", "--model", "lr"]
    assert train(*job)["eval"]["auc"] == 0.5
    crossed = train(*job, "--cross", "a+b")
    assert (crossed["eval"]["auc"], crossed["table_rows"]) == (1, 2 + 2 + 4)
    assert [round(p) for p in numbers("a.csv")[:4]] == [0, 1, 1, 0]
    assert 'column "b" has the type numeric' in refusal(
        "train", *job, "--cross", "a+b", "--buckets", 0
    )
    assert "joined by +" in refusal("train", *job, "--cross", "a")


def test_a_weight_counts_as_so_many_copies_of_its_row():
    dice = random.Random(3)
    rows = [(y, f"k{dice.randrange(5) + y}", i % 4) for i in range(100) for y in (0, 1)]
    write("copies.csv", ["label,k", *(f"{y},{k}" for y, k, w in rows for _ in range(w))])
    write("weights.csv", ["label,k,w", *(f"{y},{k},{w}" for y, k, w in rows)])
    copies = train("--data", "copies.csv", "--eval", "copies.csv", *EXACT)["eval"]
    expected = numbers("weights.csv")
    job = ["--data", "weights.csv", "--weight", "w", *EXACT]
    assert train(*job, "--eval", "weights.csv", workers=2)["eval"] == pytest.approx(
        {**copies, "rows": 200}
    )
    assert numbers("weights.csv") == pytest.approx(expected, abs=1e-6)
    assert train(*job, "--eval", "copies.csv")["eval"] == pytest.approx(copies)
    write("weights.csv", ["label,k,w", "0,a,1", "1,b,-2"])
    assert 'weights.csv:3: column "w": the weight "-2"' in refusal("train", *job)


@pytest.mark.threaded
def test_a_split_holds_out_rows_that_are_never_trained_on():
    """Each row has a key of its own, so a held-out row that was trained on would raise the AUC."""
    write("a.svm", [f"{i % 2} {i}:1" for i in range(40000)])
    job = ["--data", "a.svm", "--model", "lr", "--eval-split", 0.1, "--epochs", 1]
    result = train(*job)
    assert result["rows_trained"] == result["table_rows"] == 40000 - result["eval"]["rows"]
    assert result["eval"]["rows"] == pytest.approx(4000, rel=0.05)
    assert result["eval"]["auc"] == 0.5
    assert train(*job, "--seed", 4)["eval"]["rows"] == result["eval"]["rows"]
    assert "one or the other" in refusal("train", *job, "--eval", "a.svm")
    assert "and 0 to evaluate on" in refusal("train", *job, "--eval-split", 1e-9)


@pytest.mark.parametrize("workers", [0, 3])
def test_skipping_bad_rows_gives_the_model_of_the_file_without_them(job, workers):
    job += ["--eval-split", 0.2]
    clean = train(*job, workers=workers)
    rows = pathlib.Path("train.csv").read_text().splitlines()
    bad = ["1,5,item1,phone,12x", "1,5,item1,phone,3,4", "maybe,5,a,b,3", ",5,a,b,3", "1,5,a,b,$3"]
    for at, row in zip([3001, 1024, 513, 512, 40], bad, strict=True):
        rows.insert(at, row)
    write("train.csv", rows)
    result = train(*job, "--skip-bad-rows", 5, workers=workers)
    assert "skipping 5 bad rows; the first is train.csv:41: " in result["log"]
    assert (result["model_digest"], result["eval"]) == (clean["model_digest"], clean["eval"])
    assert (result["rows_skipped"], clean["rows_skipped"]) == (5, 0)
    log = refusal("train", *job, "--skip-bad-rows", 4, workers=workers)
    assert log.count("train.csv:41: ") == 1
    assert "more bad rows than --skip-bad-rows 4" in log
    write("train.csv", [*rows[:9], '1,5,"item1,phone,3', *rows[9:]])
    assert "could lose good rows" in refusal("train", *job, "--skip-bad-rows", 9, workers=workers)


def area(pairs):
    """By the ranks of the positives, with ties sharing theirs."""
    ranks = {}
    for rank, (score, _) in enumerate(sorted(pairs), 1):
        ranks.setdefault(score, []).append(rank)
    means = {score: sum(tied) / len(tied) for score, tied in ranks.items()}
    positive = [means[score] for score, label in pairs if label]
    n, m = len(positive), len(pairs) - len(positive)
    return (sum(positive) - n * (n + 1) / 2) / (n * m) if n and m else None


@pytest.mark.optimised_only
def test_metrics_are_exact_over_all_workers(job):
    rows = list(
        csv.DictReader(pathlib.Path(clicks("held.csv", 150000, seed=3)).read_text().splitlines())
    )
    metrics = train(*job, "--eval", "held.csv", "--group", "user_id", workers=3)["eval"]
    pairs = list(zip(numbers("held.csv"), (int(row["clicked"]) for row in rows), strict=True))
    assert len({score for score, _ in pairs}) > 100000
    groups = {}
    for row, pair in zip(rows, pairs, strict=True):
        groups.setdefault(row["user_id"], []).append(pair)
    assert metrics == pytest.approx(
        {
            "rows": 150000,
            "loss": -sum(math.log(p if y else 1 - p) for p, y in pairs) / 150000,
            "baseline_loss": entropy(y for _, y in pairs),
            "auc": area(pairs),
            "group_auc": sum(area(group) * len(group) for group in groups.values()) / 150000,
            "groups": 200,
            "calibration": sum(p for p, _ in pairs) / sum(y for _, y in pairs),
            "accuracy": sum((p > 0.5) == y for p, y in pairs) / 150000,
        },
        abs=1e-7,
    )


def test_a_qid_is_a_group():
    write("a.svm", [f"{i % 2} qid:{i // 2 % 3} {i % 2}:1" for i in range(60)] + ["1 qid:9 1:1"])
    assert train("--data", "a.svm", "--eval", "a.svm", "--group", "qid")["eval"]["groups"] == 3


@pytest.mark.parametrize("workers", [0, 3])
def test_predictions_carry_ids_as_text_in_input_order(job, workers):
    train(*job)
    header, *rows = csv.reader(pathlib.Path("train.csv").read_text().splitlines())
    ids = ["007", 'say "hi", twice', "=1+1", "-5", "two\nlines", "1,50", "", *map(str, range(2993))]
    with pathlib.Path("new.csv").open("w") as file:
        csv.writer(file).writerows(
            [["Request", *header], *([i, *r] for i, r in zip(ids, rows, strict=True))]
        )
    words = command(
        "predict", "--from", "run", "--data", "new.csv", "--carry", "request,4", workers=workers
    )
    out = run(words).stdout
    assert out.startswith(f'"007","{rows[0][2]}",0.')
    ids[2] = "'=1+1"
    expected = zip(ids, (row[2] for row in rows), predict("train.csv"), strict=True)
    assert list(csv.reader(out.splitlines(keepends=True))) == [list(row) for row in expected]
    assert 'has no column "none"' in refusal(
        "predict", "--from", "run", "--data", "new.csv", "--carry", "none"
    )


def test_a_model_with_every_feature_keeps_its_keys():
    fixture = pathlib.Path(__file__).parents[1] / "fixtures/v2-features"
    found = [float(line) for line in predict(fixture / "data", fixture)]
    assert found == pytest.approx(json.loads((fixture / "expected.json").read_text()), rel=1e-5)
    assert digest("--data", fixture / "data", "--init-from", fixture)
