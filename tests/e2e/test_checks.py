"""Warnings about data that trains, but not as its user expects."""

import html
import os
import pathlib
import random
import re
import shutil

import pytest
from harness import clicks, command, run, train, write

JOB = ["--model", "lr", "--epochs", 1]


def warnings_of(log):
    return re.findall("^warning: (.*)", log, re.M)


def table(name, n_rows, extra, label=lambda i, dice: dice.randrange(2)):
    dice = random.Random(n_rows)
    labels = [label(i, dice) for i in range(n_rows)]
    rows = [f"u{dice.randrange(40)},{extra(i, it)},{it}" for i, it in enumerate(labels)]
    return write(name, ["user,<x>,label", *rows])


def test_a_clean_file_draws_none():
    clicks("a", 50_000), clicks("b", 3000, seed=2)
    logs = [train("--data", "a", "--eval", "b", "--label", "clicked")["log"]]
    logs.append(run(command("predict", "--from", "run", "--data", "b")).stderr)
    logs.append(run(command("inspect", "a", "--label", "clicked")).stderr)
    assert warnings_of("".join(logs)) == []
    assert "Warnings" not in pathlib.Path("run/report.html").read_text()


@pytest.mark.parametrize(
    ("training", "held_out", "flags"),
    [
        ("criteo/train.tsv", "criteo/test.tsv", []),
        ("a9a/a9a", "a9a/a9a.t", []),
        ("adult/adult.data", "adult/adult.test", ["--label", 15, "--positive", ">50K,>50K."]),
    ],
)
def test_public_data_draws_none(real_data, training, held_out, flags):
    log = train("--data", real_data / training, "--eval", real_data / held_out, *flags, *JOB)["log"]
    assert warnings_of(log) == []


@pytest.mark.parametrize("n_rows", [300, 60_000])
@pytest.mark.parametrize(
    ("extra", "finding"),
    [
        (lambda i, _: f"r{i}", "is nearly unique"),
        (lambda i, _: f"r{i}" if i % 2 else "", "is nearly unique"),
        (lambda i, _: f"00:{i % 60:02}:00", "is constant"),
        (lambda i, _: f"[{i % 7}]", "has no list of more than one id"),
        (lambda i, label: label * (i % 97 + 0.5), "is a copy of the label"),
        (lambda i, _: "a", "is constant"),
        (lambda i, _: 2.5, "is constant"),
        (lambda i, _: "", "is empty"),
        (lambda i, label: 1 - label, "is a copy of the label"),
        (lambda i, label: ["", "bought"][label], "is a copy of the label"),
    ],
)
def test_a_column(n_rows, extra, finding):
    table("a", n_rows, extra)
    (warning,) = warnings_of(train("--data", "a", *JOB)["log"])
    assert warning.startswith(f'column "<x>" {finding}')
    assert warnings_of(run(command("inspect", "a")).stderr) == [warning]
    page = pathlib.Path("run/report.html").read_text()
    assert warning in html.unescape(page)
    assert "<x>" not in page
    assert warnings_of(train("--data", "a", *JOB, "--ignore", "<x>")["log"]) == []


def test_a_copy_of_a_regression_label_in_other_units():
    table("a", 500, lambda i, label: label * 100 + 3, lambda i, dice: round(dice.random(), 4))
    assert "copy of the label" in train("--data", "a", *JOB)["log"]


def test_ids_that_recur_beyond_the_sample_are_not_unique():
    dice = random.Random(0)
    table("a", 500_000, lambda i, _: f"r{dice.randrange(400_000)}")
    assert warnings_of(train("--data", "a", *JOB)["log"]) == []


@pytest.mark.parametrize(
    ("n_rows", "label", "finding"),
    [
        (300, lambda i, _: 0, "only one class"),
        (300, lambda i, _: 2 if i == 7 else i % 2, '"2" is very rare: 1 of 300'),
        (20_000, lambda i, _: int(i % 2000 == 1), '"positive" is very rare: 10 of 20000'),
    ],
)
def test_the_labels(n_rows, label, finding):
    (warning,) = warnings_of(
        train("--data", table("a", n_rows, lambda i, _: i % 7, label), *JOB)["log"]
    )
    assert finding in warning


def test_a_held_out_file_that_is_trained_on():
    os.mkdir("logs")
    clicks("logs/first", 3000), clicks("logs/last", 3000, seed=2)
    os.symlink("logs/last", "link")
    shutil.copy("logs/first", "copy")
    for data, held_out in [("logs", "logs/last"), ("logs", "link"), ("logs", "copy")]:
        log = train("--data", data, "--eval", held_out, "--label", "clicked", *JOB, workers=2)[
            "log"
        ]
        assert warnings_of(log) == [
            f"the held-out file {held_out} is also trained on, so the metrics are too good"
        ]


@pytest.mark.parametrize("model", ["lr", "deepfm"])
def test_values_that_training_never_saw(model):
    table("a", 2000, lambda i, _: f"x{i % 9}")
    table("b", 500, lambda i, _: f"X{i % 9}" if i % 10 else "x1")
    (warning,) = warnings_of(train("--data", "a", "--eval", "b", "--model", model)["log"])
    assert warning.startswith('column "<x>": training never saw 90% of its values')
    assert "never saw 90%" in pathlib.Path("run/report.html").read_text()
    (warning,) = warnings_of(run(command("predict", "--from", "run", "--data", "b")).stderr)
    assert warning.startswith('column "<x>": training never saw 90% of its values')


def test_bad_weights_in_rows_to_predict_on():
    train("--data", table("a", 300, lambda i, _: i % 3), "--weight", "<x>", *JOB)
    table("b", 300, lambda i, _: [-1, 1, ""][i % 3])
    (warning,) = warnings_of(run(command("predict", "--from", "run", "--data", "b")).stderr)
    assert warning.startswith("100 weights are not numbers")
