"""--task rank."""

import collections
import pathlib

import numpy as np
import pytest
from events import SMALL, lists, rows_of, scores_of
from graphs import trained_weights
from harness import command, digest, loops, refusal, run, train, write
from scipy import special
from sklearn import metrics

RANK = ["--task", "rank", "--group", "query"]


def groups_of(name):
    """Each query's gains and scores."""
    groups = collections.defaultdict(list)
    for row, (score,) in zip(rows_of(name), scores_of(name), strict=True):
        groups[row["query"]].append((2 ** float(row["label"]) - 1, score))
    return [np.array(it).T for it in groups.values()]


def test_ndcg_and_loss_are_as_defined_with_scattered_groups_and_ties():
    data = ["--data", lists("train.csv", 300), "--eval", lists("test.csv", 400, 1)]
    found = train(*data, *RANK, "--top", 4, workers=2)["eval"]
    groups = [(gains, scores) for gains, scores in groups_of("test.csv") if gains.any()]
    # scikit-learn refuses a list of one, so each gets a last row with no gain.
    each = [metrics.ndcg_score([[*gains, 0]], [[*scores, -1e9]], k=4) for gains, scores in groups]
    assert found["groups"] == len(groups) < 400
    assert found["ndcg"] == pytest.approx(np.mean(each), abs=1e-9)
    assert found["ndcg"] > 0.85
    losses = [-len(it) * it @ special.log_softmax(scores) / it.sum() for it, scores in groups]
    assert found["loss"] == pytest.approx(sum(losses) / found["rows"], rel=1e-6)
    log = run(command("predict", "--from", "run", "--data", "test.csv", "--top", 4)).stderr
    assert f"ndcg@4 {found['ndcg']:.6f}" in log
    assert len(scores_of(write("new.csv", ["item", "i1", "i2"]))) == 2


@pytest.mark.parametrize(
    ("flags", "workers"), [([], 3), (["--no-shuffle"], 0), (["--shuffle-memory", 1], 2)]
)
def test_every_group_is_whole_in_one_batch(flags, workers):
    """With no step taken, each group's loss is the log of the rows that it has in its batch."""
    rows = rows_of(lists("train.csv", 3000 if "--shuffle-memory" in flags else 200))
    still = ["--model", "lr", "--lr", 0, "--epochs", 1, "--loop-steps", 10**6, "--batch-size", 11]
    train("--data", "train.csv", *RANK, *still, *flags, workers=workers)
    sizes = collections.Counter(row["query"] for row in rows)
    gaining = {row["query"] for row in rows if row["label"] != "0"}
    wanted = sum(sizes[it] * np.log(sizes[it]) for it in gaining) / len(rows)
    (loop,) = loops()
    assert loop["rows_trained"] == len(rows)
    assert loop["loss"] == pytest.approx(wanted, rel=1e-6)


def test_a_split_holds_out_whole_groups():
    lines = [f"q{i % 200},i{i % 7},{i // 200}" for i in range(1000)]
    data = write("train.csv", ["query,item,label", *lines])
    found = train("--data", data, *RANK, *SMALL, "--eval-split", 0.3, "--epochs", 1)["eval"]
    assert found["rows"] == 5 * found["groups"]
    assert 40 < found["groups"] < 80


def test_a_qid_is_the_group():
    rows = rows_of(lists("train.csv", 60))
    lines = [f"{it['label']} qid:{it['query'][3:]} {it['item'][1:]}:1" for it in rows]
    job = ["--data", write("train.svm", lines), "--task", "rank", "--model", "lr", "--epochs", 5]
    assert digest(*job) == digest(*job, "--group", "qid")
    assert (np.diff(trained_weights()["id_table"][[0, 5, 11], 0]) > 0).all()
    write("train.svm", [*lines, "1 3:1"])
    assert f"train.svm:{len(lines) + 1}: the row has no qid" in refusal("train", *job)


@pytest.mark.parametrize(
    ("last", "flags", "message"),
    [
        ("q1,i1,1", ["--task", "rank"], "with --group"),
        (",i1,1", RANK, "train.csv:102: the row has no value for --group"),
        ("q1,i1,-1", RANK, 'train.csv:102: column "label": the label "-1" is not a grade'),
        ("q1,i1,1", [*RANK[:3], "row"], "every group has one row"),
    ],
)
def test_bad_groups_and_grades_are_refused(last, flags, message):
    lines = [f"q{i % 9},i{i % 7},{i % 3},{i}" for i in range(100)]
    write("train.csv", ["query,item,label,row", *lines, f"{last},100"])
    assert message in refusal("train", "--data", "train.csv", *flags)


def test_a_resumed_job_keeps_its_groups():
    job = ["train", "--data", lists("train.csv", 30), *RANK, "--out", "run", "--resume"]
    run(command(*job, "--epochs", 1))
    assert "--group was query" in refusal(*job, "--epochs", 2, "--group", "item")
    text = pathlib.Path("train.csv").read_text()
    pathlib.Path("train.csv").write_text(text.replace("q0-1,", "q0-2,"))
    assert "its groups decide the batches" in refusal(*job, "--epochs", 2)


def test_too_few_rows_with_a_gain_do_not_steer_the_length():
    lines = [f"q{i // 5},i{i % 5},{int(i % 400 == 0)}" for i in range(3000)]
    done = train("--data", write("train.csv", ["query,item,label", *lines]), *RANK, *SMALL)
    assert "validation" not in done
    assert done["rows_trained"] >= 2 * len(lines)
