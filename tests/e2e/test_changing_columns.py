"""Under --init-from, columns come and go."""

import random

import numpy as np
import pytest
from harness import command, digest, predict, refusal, run, summary, train, write

OLD = ["user", "price", "item", "label"]
SMALL = ["--dim", 4, "--hidden", 8]
STILL = ["--lr", 0, "--epochs", 1]


def table(name, columns, blank=()):
    """The label follows `hint`, and a little `user`."""
    dice = random.Random(1)
    lines = []
    for _ in range(3000):
        user, hint = dice.randrange(30), dice.randrange(2)
        row = {
            "user": f"u{user}",
            "item": f"i{dice.randrange(20)}",
            "price": f"{dice.random() * 50:.2f}",
            "hint": f"h{hint}",
            "size": f"{dice.random():.3f}",
            "at": f"2024-03-{dice.randrange(10, 30)}",
            "taste": f"[{dice.random():.2f} 0.5]",
            "w": dice.randrange(1, 4),
            "label": int(dice.random() < 0.1 + 0.5 * hint + user / 100),
        }
        lines.append(",".join("" if it in blank else str(row[it]) for it in columns))
    return write(name, [",".join(columns), *lines])


def scores(*args):
    return np.array(predict(*args), float)


@pytest.mark.parametrize("model", ["lr", "fm", "mlp", "deepfm", "wide-deep", "dcn", "dlrm"])
def test_new_columns_start_neutral_and_then_are_learnt(model):
    job = ["--model", model, *SMALL, "--cross", "user+item", "--epochs", 2]
    train("--data", table("a", OLD), *job, out="old")
    table("b", ["hint", "user", "size", "at", "price", "taste", "item", "label"])
    log = train("--data", "b", "--init-from", "old", *STILL, workers=2)["log"]
    for name, role in [
        ("hint", "categorical"),
        ("size", "numeric"),
        ("at", "time"),
        ("taste", "vector"),
    ]:
        assert f'column "{name}" is new: {role}, and starts neutral' in log
    pairs_up = model in ("fm", "deepfm")  # new ids' factors start small, and not at zero
    np.testing.assert_allclose(scores("b"), scores("a", "old"), atol=0.02 if pairs_up else 1e-6)
    learnt = train("--data", "b", "--init-from", "old", "--eval-split", 0.2, "--epochs", 3)
    assert learnt["eval"]["auc"] > 0.72


@pytest.mark.parametrize("optimizer", ["adagrad", "adam", "ftrl"])
def test_the_optimizer_keeps_its_state(optimizer):
    job = ["--model", "mlp", *SMALL, "--optimizer", optimizer, "--buckets", 0, "--epochs", 1]
    train("--data", table("a", OLD), *job, out="old")
    train("--data", "a", "--init-from", "old", "--epochs", 1, out="same")
    table("b", ["size", *OLD], blank=["size"])
    train("--data", "b", "--init-from", "old", "--epochs", 1, "--numeric", "size")
    np.testing.assert_allclose(scores("b"), scores("a", "same"), atol=1e-4)


def test_a_column_that_goes_reads_as_missing_until_it_is_back():
    train("--data", table("a", OLD), *SMALL, out="old")
    later = ["--init-from", "old", "--epochs", 1]
    emptied = digest("--data", table("b", OLD, blank=["price", "item"]), *later)
    result = train("--data", table("c", ["label", "user"]), *later, out="gone")
    assert result["model_digest"] == emptied
    assert 'column "price" is gone' in result["log"]
    assert predict("a", "gone") == predict("c", "gone") == predict("b")
    assert "has no header" in refusal(
        "predict", "--from", "gone", "--data", write("d", ["u1,3,i1"])
    )
    assert 'column "item" is back' in train("--data", "a", "--init-from", "gone")["log"]

    assert digest("--data", "a", *later, "--ignore", "price,item", out="dropped") == emptied
    assert "is back" not in train("--data", "a", "--init-from", "dropped")["log"]
    again = train("--data", "a", "--init-from", "dropped", "--numeric", "price")["log"]
    assert 'column "price" is back' in again


def test_a_weight_may_be_added():
    first = [*SMALL, *STILL, "--optimizer", "sgd"]
    train("--data", table("a", [*OLD, "w"]), *first, "--weight", "w", out="weighted")
    train("--data", "a", *first, "--ignore", "w", out="ignoring")
    train("--data", table("b", OLD), *first, out="lacking")
    later = ["--data", "a", "--epochs", 1, "--lr", 0.02, "--sparse-lr", 0.02]
    expected = digest(*later, "--init-from", "weighted")
    for source in ("ignoring", "lacking"):
        result = train(*later, "--init-from", source, "--weight", "w")
        assert 'column "w" is new: weight' in result["log"]
        assert result["model_digest"] == expected


def test_a_run_with_new_columns_resumes():
    train("--data", table("a", OLD), *SMALL, out="old")
    job = [
        "--data",
        table("b", ["hint", "user", "label"]),
        "--init-from",
        "old",
        "--categorical",
        "hint",
    ]
    train(*job, "--epochs", 1, out="part")
    run(command("train", "part/job.yaml", "--resume", "--epochs", 2))
    assert summary("part")["model_digest"] == digest(*job, "--epochs", 2)


def test_a_model_without_layers_for_them_says_so():
    train("--data", table("a", ["user", "item", "label"]), "--model", "dlrm", out="old")
    assert "has no layers for the new" in refusal(
        "train", "--data", table("b", OLD), "--init-from", "old"
    )


def test_a_column_that_was_empty_gets_its_type_with_its_values():
    train("--data", table("a", OLD, blank=["price"]), *SMALL, out="old")
    log = train("--data", table("b", OLD), "--init-from", "old")["log"]
    assert 'column "price" is new: numeric' in log


def test_data_with_none_of_the_old_columns_is_refused():
    train("--data", table("a", OLD), *SMALL, out="old")
    message = refusal("train", "--data", table("b", ["hint", "label"]), "--init-from", "old")
    assert "none of the columns" in message
