"""What a run tells of its model: the baseline, importances, slices, and beside other runs."""

import pathlib
import random
import re

import numpy as np
import pandas as pd
import pytest
from harness import command, digest, predict, refusal, run, train, write
from sklearn import metrics

TOWNS = ["<b>Ur</b>", "a, b", "Rome", ""]


def table(name, n_rows):
    """The label follows `town` and more so `size`. It is sorted by the label."""
    dice = np.random.default_rng(n_rows)
    towns, sizes = dice.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1]), dice.normal(size=n_rows).round(3)
    rows = pd.DataFrame({"town": np.array(TOWNS)[towns], "size": sizes})
    rows["noise"] = [f"n{it}" for it in dice.integers(80, size=n_rows)]
    rows["label"] = np.int8(dice.logistic(size=n_rows) < 2 * sizes + towns - 1)
    rows = rows.sort_values("label", ignore_index=True)
    rows.to_csv(name, index=False)
    return rows


def loss_of(rows):
    rows.to_csv("scored.csv", index=False)
    return metrics.log_loss(rows["label"], np.array(predict("scored.csv"), float))


@pytest.mark.parametrize("workers", [0, 2])
def test_importances_and_slices_agree_with_scikit_learn(workers):
    table("a", 8000)
    held = table("b", 6000)
    job = ["--data", "a", "--eval", "b", "--dim", 4, "--hidden", 8]
    result = train(*job, "--slice", "town,noise", workers=workers)
    assert list(result["importance"]) == ["size", "town", "noise"]
    for name, rise in result["importance"].items():
        permuted = held.assign(**{name: np.random.default_rng(0).permutation(held[name])})
        assert rise == pytest.approx(loss_of(permuted) - loss_of(held), rel=0.15, abs=0.005)

    held["score"] = np.array(predict("b"), float)
    towns = [it for it in result["slices"] if it["column"] == "town"]
    assert [it["value"] for it in towns] == TOWNS
    for town in towns:
        rows, found = held[held["town"] == town["value"]], town["eval"]
        labels, scores = rows["label"], rows["score"]
        expected = [
            len(rows),
            metrics.log_loss(labels, scores),
            metrics.roc_auc_score(labels, scores),
        ]
        expected.append(metrics.log_loss(labels, [labels.mean()] * len(rows)))
        assert [found[it] for it in ("rows", "loss", "auc", "baseline_loss")] == pytest.approx(
            expected, abs=1e-5
        )
    *named, rest = (it for it in result["slices"] if it["column"] == "noise")
    assert (len(named), "value" in rest) == (50, False)
    assert sum(it["eval"]["rows"] for it in [*named, rest]) == 6000
    page = pathlib.Path("run/report.html").read_text()
    assert "<b>" not in page
    assert all(it in page for it in ("&#60;b&#62;Ur", "loss of a constant", "<h2>Importance"))
    assert digest(*job, workers=workers) == result["model_digest"]


def test_slices_of_an_ignored_column_of_parquet(pa):
    held = table("a", 2000)
    pa.parquet.write_table(pa.csv.read_csv("a"), "a.parquet")
    job = ["--ignore", "town", "--slice", "town", "--eval-split", 0.5, "--epochs", 1]
    slices = train("--data", "a.parquet", *job)["slices"]
    assert slices == train("--data", "a", *job)["slices"]
    assert {it["value"] for it in slices} == set(held["town"])


def test_the_baseline_of_a_regression_is_the_labels_variance():
    dice = random.Random(1)
    rows = [(dice.gauss(1e6, 3), dice.randrange(1, 5)) for _ in range(500)]
    write("a", ["label,w,x", *(f"{y},{w},x{w}" for y, w in rows)])
    labels, weights = np.array(rows).T
    variance = np.cov(labels, aweights=weights, bias=True)
    found = train("--data", "a", "--eval", "a", "--weight", "w")["eval"]["baseline_loss"]
    assert found == pytest.approx(variance, rel=1e-5)


def test_refusals_of_slice(job):
    assert re.search("--slice: .*dvice", refusal("train", *job, "--slice", "dvice"))
    assert "--slice needs held-out rows" in refusal(
        "train", *job, "--slice", "device", "--epochs", 1
    )


def test_runs_side_by_side(job):
    job = [*job, "--eval-split", 0.2, "--epochs", 1]
    results = [train(*job, "--model", model, out=model) for model in ("lr", "fm")]
    done = run(command("inspect", "lr", "fm"))
    rows = {" ".join(line.split()[:-2]): line.split()[-2:] for line in done.stdout.splitlines()}
    assert rows["run"] == rows["--model"] == ["lr", "fm"]
    assert [float(it) for it in rows["eval auc"]] == pytest.approx(
        [it["eval"]["auc"] for it in results], abs=1e-5
    )
    assert "--dim" not in rows
    assert not done.stderr
    train(*job, "--eval-split", 0.3)
    assert "not evaluated on the same rows" in run(command("inspect", "lr", "run")).stderr
    assert "train.csv holds no saved model" in refusal("inspect", "lr", "train.csv")
