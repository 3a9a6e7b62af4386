"""Imported models on groups of rows."""

import collections

import numpy as np
import pytest
from events import lists, rows_of, scores_of
from graphs import FLOAT, INT64, Net, trained_weights
from harness import command, loops, refusal, run, train, write
from scipy import special
from sklearn import datasets, metrics

JOB = ["--model", "net.onnx", "--epochs", 1, "--optimizer", "sgd"]


def test_a_rank_task_learns_and_reports_ndcg_without_the_group_as_a_feature():
    net = Net()
    net.save(scores=net.Gather(net.weight(12, 1), net.input("ids", INT64)))
    data = ["--data", lists("train.csv", 150), "--eval", lists("test.csv", 60, 1)]
    job = [*JOB, "--lr", 1, "--batch-size", 32, "--task", "rank", "--group", "query", "--top", 4]
    found = train(*data, *job, workers=2)["eval"]
    groups = collections.defaultdict(list)
    for row, (score,) in zip(rows_of("test.csv"), scores_of("test.csv"), strict=True):
        groups[row["query"]].append((2 ** float(row["label"]) - 1, score))
    # scikit-learn refuses a list of one, so each gets a last row with no gain.
    pairs = [np.array([*it, (0, -1e9)]).T for it in groups.values()]
    each = [metrics.ndcg_score([gains], [scores], k=4) for gains, scores in pairs if gains.any()]
    assert found["ndcg"] == pytest.approx(np.mean(each), abs=1e-9)
    assert found["ndcg"] > 0.85


@pytest.mark.parametrize(("zero_based", "width"), [(False, 5), (True, "features")])
def test_libsvm_rows_are_dense_and_their_qid_is_the_group(zero_based, width):
    net = Net()
    net.save(scores=net.MatMul(net.input("x", FLOAT, width), net.weight(5, 1, name="w")))
    x = net.dice.integers(1, 9, (24, 5)) * net.dice.integers(0, 2, (24, 5)) / 4
    grades, queries = np.arange(24) % 3, np.arange(24) // 6
    datasets.dump_svmlight_file(x, grades, "rows.svm", zero_based=zero_based, query_id=queries)
    train(*JOB, "--data", "rows.svm", "--task", "rank", "--lr", 0.5, "--batch-size", 24)
    gains, start = (2.0**grades - 1).reshape(4, 6), net.weights["w"]
    slopes = special.softmax((x @ start).reshape(4, 6), 1) - gains / gains.sum(1, keepdims=True)
    wanted = start - 0.5 * x.T @ slopes.reshape(24, 1) / 4
    assert trained_weights()["w"] == pytest.approx(wanted, abs=1e-6)
    assert scores_of("rows.svm") == pytest.approx(x @ wanted, abs=1e-5)
    message = refusal("predict", "--from", "run", "--data", write("new.svm", ["1 qid:1 6:1"]))
    assert 'new.svm:1: index 6 is not among those of input "x"' in message


def test_a_loss_of_its_own_sees_whole_groups_and_their_ids():
    """Each row's loss is the number of rows in its batch that have its query."""
    net = Net()
    query = net.input("query", INT64, 1)
    scores = net.Gather(net.weight(12, 1), net.input("item", INT64))
    alike = net.Cast(net.Equal(query, net.Transpose(query)), to=FLOAT)
    net.save(scores=scores, loss=net.Add(net.ReduceSum(alike, [1]), net.Mul(scores, 0.0)))
    data = lists("rows.csv", 200)
    job = [*JOB, "--data", data, "--loss", "loss", "--group", "query", "--eval", data]
    found = train(*job, "--batch-size", 20, "--loop-steps", 10**6, workers=2)
    sizes = np.array([*collections.Counter(row["query"] for row in rows_of(data)).values()])
    wanted = pytest.approx((sizes**2).sum() / sizes.sum(), rel=1e-6)
    assert loops()[0]["loss"] == wanted
    assert found["eval"]["loss"] == wanted
    assert "enters as a hash" not in found["log"]
    assert len(scores_of(write("new.csv", ["item", "i1", "i2"]))) == 2
    assert "against the" not in run(command("predict", "--from", "run", "--data", data)).stderr


def test_what_an_imported_model_cannot_take_is_refused():
    net = Net()
    net.save(scores=net.Gather(net.weight(12, 1), net.input("item", INT64)))
    job = ["train", *JOB, "--data"]
    assert "name that with --loss" in refusal(*job, lists("rows.csv", 9), "--labels", "label,item")
    assert "a single input of floats" in refusal(*job, write("rows.svm", ["1 1:1", "0 2:1"]))
