"""Every (column, text) has a row of its own, and older models keep the keys that they had."""

import json
import random
import shutil

import pytest
from harness import ROOT, command, predict, run, train, write

JOB = ["--model", "lr", "--epochs", 1, "--batch-size", 4096]
WARNING = "may be merged"


def rows_for(columns, *flags):
    """The table rows after training on these columns of texts."""
    names = [f"c{number}" for number in range(len(columns))]
    lines = [",".join([str(i % 2), *row]) for i, row in enumerate(zip(*columns, strict=True))]
    write("ids.csv", [",".join(["label", *names]), *lines])
    return train("--data", "ids.csv", *JOB, *flags)["table_rows"]


def distinct(columns):
    return len({(number, text) for number, column in enumerate(columns) for text in column})


def sequential(length):
    return [str(n) for n in range(10 ** (length - 1), 10**length)[:300]]


def padded(length):
    return [f"{n:0{length}}" for n in range(10**length)[:300]]


def hexadecimal(length):
    return [f"{n:0{length}x}" for n in range(16**length)[:300]]


def drawn(length):
    dice = random.Random(length)
    return ["".join(dice.choices("0123456789abcdef", k=length)) for _ in range(300)]


@pytest.mark.parametrize("style", [sequential, padded, hexadecimal, drawn])
def test_ids_of_every_length_have_a_row_in_each_column(style):
    columns = [[text for length in range(1, 21) for text in style(length)]] * 24
    assert rows_for(columns, "--categorical", "c0-c23") == distinct(columns)


def test_a_thousand_columns_of_numbered_ids():
    columns = [[*sequential(3)[:100], *padded(8)[:100]]] * 1000
    assert rows_for(columns, "--categorical", "c0-c999") == distinct(columns)


def test_lists_have_rows_of_their_own_unless_they_are_shared():
    ids = sequential(3)
    columns = [ids, ids, [f"{a}|{b}" for a, b in zip(ids, ids[::-1], strict=True)]]
    flags = ["--categorical", "c0,c1", "--list", "c2"]
    assert rows_for(columns, *flags) == 3 * len(ids)
    assert rows_for(columns, *flags, "--share", "c1+c2") == 2 * len(ids)


def test_buckets_have_a_row_in_each_column():
    columns = [[repr(2.0**power) for power in range(-200, 200)]] * 40
    assert rows_for(columns, "--buckets", 1, "--numeric", "c0-c39") == distinct(columns)


def test_crosses_have_a_row_for_each_combination():
    pairs = [(str(a), str(b)) for a in range(100, 140) for b in range(100, 140)]
    a, b = zip(*pairs, strict=True)
    flags = ["--categorical", "c0-c2", "--cross", "c0+c1,c1+c0,c0+c2,c0+c1+c2"]
    assert rows_for([a, b, b], *flags) == distinct([a, b, b, *[pairs] * 4])


def scores(data, source="run"):
    return [float(line) for line in predict(data, source)]


def test_a_run_of_format_3_keeps_its_keys_and_says_so():
    fixture = ROOT / "tests/fixtures/v3-stopped-run"
    data, expected = fixture / "data", json.loads((fixture / "expected.json").read_text())
    shutil.copytree(fixture / "run", "run")
    assert scores(data) == pytest.approx(expected["stopped"], rel=1e-5)
    assert WARNING in run(command("inspect", "run")).stderr

    resumed = train("run/job.yaml", "--data", data, "--resume")
    assert f"resuming at step {expected['step']} " in resumed["log"]
    assert scores(data) == pytest.approx(expected["predictions"], rel=1e-4)

    later = train("--data", data, "--init-from", "run", "--optimizer", "sgd", "--lr", 0, out="next")
    assert WARNING in later["log"]
    assert later["table_rows"] == resumed["table_rows"]
    assert scores(data, "next") == scores(data)
    assert WARNING in run(command("inspect", "next")).stderr

    fresh = train("run/job.yaml", "--data", data, out="fresh")
    assert fresh["table_rows"] > resumed["table_rows"]
    assert WARNING not in run(command("inspect", "fresh")).stderr
    assert WARNING not in train("--data", data, "--init-from", "fresh", out="last")["log"]


def test_an_old_model_whose_keys_are_not_hashes_draws_no_warning():
    assert WARNING not in run(command("inspect", ROOT / "tests/fixtures/v1-fm-libsvm")).stderr
