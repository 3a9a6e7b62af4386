"""--labels, and mmoe."""

import pathlib

import numpy as np
import pytest
from events import SMALL, outcomes, printed, rows_of
from graphs import trained_weights
from harness import command, refusal, run, train, write
from sklearn import metrics


@pytest.mark.parametrize("model", ["mmoe", "deepfm", "dcn"])
def test_each_label_is_learnt_and_measured_on_the_rows_that_have_it(model):
    data = ["--data", outcomes("train.csv", 6000), "--eval", outcomes("test.csv", 900, 1)]
    labels = ["--labels", "sale:2,amount,size,click:binary:0.5"]
    done = train(*data, *labels, "--model", model, "--epochs", 4, workers=2 * (model == "mmoe"))
    rows, found = rows_of("test.csv"), done["eval"]["labels"]
    scores = printed("predict", "--from", "run", "--data", "test.csv")

    def known(name, place):
        both = [(row[name], it[place]) for row, it in zip(rows, scores, strict=True)]
        both = [pair for pair in both if pair[0] not in ("", "NA")]
        assert found[name]["rows"] == len(both)
        return np.array(both).T

    assert list(found) == ["sale", "amount", "size", "click"]
    for name, place, positive in (("sale", 0, "yes"), ("click", 3, "1")):
        truth, chances = known(name, place)
        truth, chances = truth == positive, chances.astype(float)
        assert found[name]["auc"] == pytest.approx(metrics.roc_auc_score(truth, chances), abs=1e-6)
        assert found[name]["loss"] == pytest.approx(metrics.log_loss(truth, chances), rel=1e-5)
        assert found[name]["auc"] > 0.7
    error = metrics.mean_squared_error(*known("amount", 1).astype(float))
    assert found["amount"]["rmse"] == pytest.approx(error**0.5, rel=1e-4)
    assert found["amount"]["loss"] < found["amount"]["baseline_loss"] / 4
    assert found["size"]["accuracy"] == metrics.accuracy_score(*known("size", 2)) > 0.9


def test_a_weight_scales_its_gradient_and_a_missing_label_gives_none():
    outcomes("all.csv", 200)
    header, *rows = pathlib.Path("all.csv").read_text().splitlines()
    write("none.csv", [header, *(row for row in rows if row.startswith("0"))])
    step = [*SMALL, "--model", "mlp", "--optimizer", "sgd", "--epochs", 1, "--batch-size", 200]

    def biases(*flags, **where):
        train(*step, *flags, **where)
        return trained_weights(where.get("out", "run"))["output.bias"][0]

    start = biases("--data", "all.csv", "--labels", "click,sale", "--lr", 0, out="start")
    plain = biases("--data", "all.csv", "--labels", "click,sale", "--lr", 100) - start
    tripled = biases("--data", "all.csv", "--labels", "click,sale:3", "--lr", 100) - start
    np.testing.assert_allclose(tripled, plain * [1, 3], rtol=1e-4)
    moved = biases("--data", "none.csv", "--init-from", "start", "--lr", 1) - start
    assert moved[0] < 0
    assert moved[1] == 0


def test_labels_go_by_number_and_may_name_their_positive():
    rows = pathlib.Path(outcomes("named.csv", 300)).read_text().splitlines()[1:]
    flags = ["--labels", "1,6=M", "--ignore", "3,5", "--eval-split", 0.3, "--epochs", 1]
    assert list(train("--data", write("bare.csv", rows), *flags)["eval"]["labels"]) == ["1", "6"]
    unlabelled = write("new.csv", [row[2:-2] for row in rows])
    found = printed("predict", "--from", "run", "--data", unlabelled)
    assert found == printed("predict", "--from", "run", "--data", "bare.csv")
    assert np.array(found, float)[:, 1].mean() == pytest.approx(0.35, abs=0.1)


def test_a_leak_into_any_label_draws_a_warning():
    rows = [f"{i % 2},{i // 2 % 2},{i // 2 % 2},u{i % 7}" for i in range(200)]
    log = run(
        command("inspect", write("a.csv", ["a,b,leak,user", *rows]), "--labels", "a,b")
    ).stderr
    assert 'column "leak" is a copy of the label in all 200 rows with b' in log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--labels", "click,clack"], 'no column is named "clack"'),
        (["--labels", "click,click"], "named twice"),
        (["--labels", "click:0"], "not above 0"),
        (["--labels", "click,size:regression"], "--labels: size: regression needs numbers"),
        (["--labels", "click,sale=sold"], "--labels: sale: no label matches"),
        (["--labels", "click", "--label", "sale"], "takes the place of --label"),
        (["--labels", "click,sale", "--task", "rank"], "and not rank"),
        (["--labels", "click,sale", "--negative-share", 0.5], "the task is multitask"),
    ],
)
def test_bad_lists_of_labels_are_refused(flags, message):
    assert message in refusal("train", "--data", outcomes("train.csv", 200), *flags)


def test_a_bad_label_is_an_error_that_names_its_column():
    rows = pathlib.Path(outcomes("train.csv", 400)).read_text().splitlines()
    write("test.csv", [*rows[:5], "1,u1,maybe,i1,NA,S"])
    job = ["--data", "train.csv", "--eval", "test.csv", "--labels", "click,sale"]
    assert 'test.csv:6: column "sale": the label "maybe"' in refusal("train", *job)
