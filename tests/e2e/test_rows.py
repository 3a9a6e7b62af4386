"""Every row counts once, and what is predicted is what was evaluated."""

import json
import math
import pathlib
import random
import struct

import pytest
from harness import clicks, command, digest, entropy, predict, run, train, write


@pytest.mark.parametrize(
    ("rows", "workers", "batch"),
    [
        (1, 1, 8),
        (1, 2, 8),
        (2, 4, 8),
        (3, 3, 8),
        (7, 1, 8),
        (9, 1, 8),
        (6, 2, 8),
        (10, 2, 8),
        (5, 3, 2),
        (1537, 3, 64),
    ],
)
def test_each_row_is_trained_once_an_epoch(rows, workers, batch):
    """Each row has a key of its own, which gets a table row only by being trained."""
    write("a.svm", [f"{i % 2} {i}:1" for i in range(rows)])
    job = ["--data", "a.svm", "--eval", "a.svm", "--model", "deepfm", "--batch-size", batch]
    once = train(*job, "--epochs", 1, workers=workers)
    assert once["rows_trained"] == once["table_rows"] == once["eval"]["rows"] == rows
    thrice = train(*job, "--epochs", 3, workers=workers)
    assert (thrice["rows_trained"], thrice["steps"]) == (3 * rows, 3 * math.ceil(rows / batch))


def test_extreme_keys_stay_distinct():
    keys = [0, 2, 2**32 + 2, 2**64 - 1]
    write("a.svm", [f"{10 * i}.5 {key}:1" for i, key in enumerate(keys)])
    job = ["--data", "a.svm", "--model", "lr", "--optimizer", "sgd", "--lr", 0.5, "--epochs", 150]
    assert train(*job, workers=2)["table_rows"] == 4
    assert [float(line) for line in predict("a.svm")] == pytest.approx(
        [0.5, 10.5, 20.5, 30.5], abs=1e-3
    )


def test_workers_split_a_file_with_newlines_in_quotes():
    """The quoted text reads like rows, so a worker that starts inside it is misled."""
    note = '"' + "1,x,y\n" * 40 + 'say ""hi"""'
    rows = [f"{i % 2},k{i},{note}" for i in range(1500)]
    job = ["--ignore", "note", "--model", "lr", "--epochs", 1]
    quoted = train("--data", write("a.csv", ["label,key,note", *rows]), *job, workers=4)
    assert quoted["rows_trained"] == quoted["table_rows"] == 1500
    write("b.csv", ["label,key,note", *(row.replace(note, "n") for row in rows)])
    assert quoted["model_digest"] == digest("--data", "b.csv", *job, workers=4)


@pytest.mark.threaded
def test_predictions_reproduce_binary_metrics(job):
    rows = pathlib.Path(clicks("test.csv", 2500, seed=2)).read_text().splitlines()
    rows += ["1,999999,never seen,watch,"]
    metrics = train(*job, "--eval", write("test.csv", rows), "--epochs", 6)["eval"]
    pairs = list(
        zip(map(float, predict("test.csv")), (row[0] == "1" for row in rows[1:]), strict=True)
    )
    positives, negatives = ([p for p, y in pairs if y == wanted] for wanted in (True, False))
    ordered = sum((p > n) + (p == n) / 2 for p in positives for n in negatives)
    assert metrics == pytest.approx(
        {
            "rows": len(pairs),
            "loss": -sum(math.log(p if y else 1 - p) for p, y in pairs) / len(pairs),
            "baseline_loss": entropy(y for _, y in pairs),
            "calibration": sum(p for p, _ in pairs) / len(positives),
            "auc": ordered / len(positives) / len(negatives),
            "accuracy": sum((p > 0.5) == y for p, y in pairs) / len(pairs),
        },
        abs=1e-6,
    )


def test_metrics_merge_over_workers_that_each_see_one_class(job):
    header, *rows = pathlib.Path("train.csv").read_text().splitlines()
    metrics = train(*job, "--eval", write("sorted.csv", [header, *sorted(rows)]), workers=3)["eval"]
    logged = run(command("predict", "--from", "run", "--data", "train.csv")).stderr.splitlines()[-1]
    found = [float(part.split()[-1]) for part in logged.split(", ")[1:]]
    expected = [
        metrics["loss"],
        metrics["auc"],
        metrics["accuracy"],
        round(metrics["calibration"], 4),
    ]
    assert found == pytest.approx(expected, abs=2e-6)


def test_predictions_reproduce_regression_metrics():
    labels = [400000 + 1000.5 * (i % 7) + i for i in range(900)]
    write("a.csv", ["label,kind"] + [f"{y},k{i % 7}" for i, y in enumerate(labels)])
    rmse = train("--data", "a.csv", "--eval", "a.csv", workers=2)["eval"]["rmse"]
    errors = [float(line) - y for line, y in zip(predict("a.csv"), labels, strict=True)]
    assert math.sqrt(sum(e * e for e in errors) / len(errors)) == pytest.approx(rmse, rel=1e-5)


def test_predictions_reproduce_multiclass_metrics_on_images():
    dice = random.Random(1)
    labels = [dice.choice([2, 5, 10]) for _ in range(1300)]
    pixels = bytes(dice.randrange(200) + 50 * (i == y) for y in labels for i in range(12))
    pathlib.Path("a-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 1300, 3, 4) + pixels)
    pathlib.Path("a-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 1300) + bytes(labels))
    metrics = train(
        "--data", "a-images-idx3-ubyte", "--eval", "a-images-idx3-ubyte", "--hidden", 16, workers=2
    )["eval"]
    pathlib.Path("a-labels-idx1-ubyte").unlink()
    rows = list(
        zip((line.split(",") for line in predict("a-images-idx3-ubyte")), labels, strict=True)
    )
    loss = -sum(math.log(float(row[1 + [2, 5, 10].index(y)])) for row, y in rows) / 1300
    accuracy = sum(row[0] == str(y) for row, y in rows) / 1300
    assert accuracy > 0.45
    expected = {"rows": 1300, "loss": loss, "baseline_loss": entropy(labels), "accuracy": accuracy}
    assert metrics == pytest.approx(expected, abs=1e-6)


def test_predict_finds_columns_by_name_and_needs_no_label(job, serve):
    train(*job)
    expected = predict("train.csv")
    rows = [line.split(",") for line in pathlib.Path("train.csv").read_text().splitlines()]
    rows[0] = [name.upper() for name in rows[0]]
    assert predict(write("turned.tsv", ["\t".join(row[:0:-1]) for row in rows])) == expected
    assert predict(write("bare.csv", [",".join(row[1:]) for row in rows[1:]])) == expected
    assert predict("train.csv", workers=2) == expected
    remote = command(
        "predict", "--from", "run", "--data", "train.csv", "--servers", serve().endpoint
    )
    assert run(remote).stdout.splitlines() == expected


def test_a_first_row_of_unique_ids_is_not_taken_for_a_header():
    train("--data", write("a.csv", [f"{i % 2},u{i},v{i}" for i in range(50)]), "--label", 1)
    assert len(predict(write("b.csv", [f"u{i},v{i}" for i in range(50)]))) == 50


def test_class_names_stay_text():
    write("a.csv", ["label,x"] + ['"=1+1",a', '"b,""c""",b', "-3,c"] * 200)
    train("--data", "a.csv")
    names = [line.rsplit(",", 3)[0] for line in predict("a.csv")[:3]]
    assert names == ["'=1+1", '"b,""c"""', "-3"]


def test_a_line_of_metrics_for_each_loop(job):
    train(*job, "--eval", "train.csv", "--batch-size", 300, "--epochs", 2, "--loop-steps", 4)
    lines = [
        json.loads(line) for line in pathlib.Path("run/metrics.jsonl").read_text().splitlines()
    ]
    assert [line["steps"] for line in lines] == [4, 8, 10, 12, 16, 20]
    assert [line["steps"] for line in lines if "eval" in line] == [10, 20]
    assert lines[0]["loss"] == pytest.approx(0.68, abs=0.03)
