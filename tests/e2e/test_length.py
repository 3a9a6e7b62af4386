"""With no --epochs a job finds its own length, and its other defaults follow from the data."""

import pathlib
import random
import re
import shutil

import numpy as np
import pytest
from harness import (
    checkpoints,
    clicks,
    command,
    digest,
    long_tail,
    loops,
    predict,
    refusal,
    run,
    summary,
    train,
    write,
)


@pytest.fixture
def job():
    """Enough rows to gain from several epochs."""
    return ["--data", clicks("train.csv", 6000), "--label", "clicked"]


def settings(out="run"):
    lines = pathlib.Path(out, "job.yaml").read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines if ": " in line)


def test_it_stops_by_itself_and_keeps_its_best_model(job):
    result = train(*job, "--eval", clicks("held.csv", 2000, seed=2))
    checks = [loop for loop in loops() if "validation" in loop]
    best = min(checks, key=lambda loop: loop["validation"]["loss"])
    assert best is not checks[-1]
    assert len(checks) < 20
    assert "cutting the learning rates" in result["log"]
    assert [result[it] for it in ("steps", "validation", "eval")] == [
        best[it] for it in ("steps", "validation", "eval")
    ]
    assert result["rows_trained"] == best["epoch"] * (6000 - best["validation"]["rows"])
    labels = np.loadtxt("held.csv", delimiter=",", skiprows=1, usecols=0)
    chances = np.abs(1 - labels - np.array(predict("held.csv"), float))
    assert -np.log(chances).mean() == pytest.approx(result["eval"]["loss"], abs=1e-6)
    assert "epochs" not in settings()
    assert len(checkpoints()) == 1
    assert digest("run/job.yaml", out="again") == result["model_digest"]


def test_the_held_out_rows_steer_only_with_patience(job):
    expected = digest(*job)
    header, *rows = pathlib.Path("train.csv").read_text().splitlines()
    write("flipped.csv", [header, *(f"{1 - int(row[0])}{row[1:]}" for row in rows)])
    flipped = train(*job, "--eval", "flipped.csv", "--eval-every", 7, "--loop-steps", 7)
    assert flipped["model_digest"] == expected
    assert "warning: the model ends worse than it was: its held-out loss" in flipped["log"]
    patient = train(*job, "--eval", "flipped.csv", "--patience", 3)
    assert "validation" not in patient
    assert patient["rows_trained"] == 6000
    assert loops()[-1]["epoch"] == 4


@pytest.mark.threaded
@pytest.mark.parametrize("more", [[], ["--min-count", 2, "--row-type", "bf16"]])
def test_the_same_bits_on_any_servers_and_from_any_checkpoint(job, serve, more, sanitized):
    job = [*job, *more, "--dim", 4, "--hidden", 8]
    whole = train(*job, "--keep", 99, "--checkpoint-every", 150, "--loop-steps", 50, out="whole")
    servers = ",".join(serve().endpoint for _ in range(2))
    replicated = train(*job, "--servers", servers, "--replicas", 2, "--threads", 1)
    for name in ("model_digest", "validation", "importance"):
        assert replicated[name] == whole[name]
    earlier = checkpoints("whole")[:-1]
    assert len(earlier) > 2
    for last in earlier[:: 4 if sanitized else 1]:
        shutil.rmtree("run")
        shutil.copytree("whole", "run")
        for later in checkpoints()[earlier.index(last) + 1 :]:
            shutil.rmtree(later)
        assert "resuming at step" in run(command("train", *job, "--out", "run", "--resume")).stderr
        assert summary()["model_digest"] == whole["model_digest"]


@pytest.mark.optimised_only
def test_a_run_that_found_its_length_takes_more_epochs(job):
    found = train(*job, "--model", "lr")
    run(command("train", "run/job.yaml", "--resume", "--epochs", 100))  # its own limit
    assert summary()["rows_trained"] == 100 * (6000 - found["validation"]["rows"])


def test_a_changed_validation_row_is_noticed(job):
    train(*job, "--keep", 99)
    for later in checkpoints()[1:]:
        shutil.rmtree(later)
    text = pathlib.Path("train.csv").read_text()
    pathlib.Path("train.csv").write_text(text.replace("phone", "watch"))
    assert "the job has changed" in refusal("train", "run/job.yaml", "--resume")


@pytest.mark.parametrize("flags", [["--epochs", 2], ["--decay", "linear"]])
def test_a_length_that_is_given_trains_on_every_row(job, flags):
    assert train(*job, *flags)["rows_trained"] == 12000
    assert "validation" not in summary()


def test_a_given_rate_is_adagrads_for_all_weights(job):
    plain = {"optimizer": "adagrad", "sparse_optimizer": "adagrad", "sparse_lr": "0.05"}
    plain |= {"initial_accumulator": "1e-05", "embedding_l2": None}
    train(*job, out="fitted")
    assert settings("fitted")["optimizer"] == "adam"
    for start in ([], ["--init-from", "fitted"]):
        train(*job, *start, "--lr", 0.05, "--epochs", 1)
        assert {name: settings().get(name) for name in plain} == plain
    train(*job, "--init-from", "fitted", "--epochs", 1)
    assert all(settings()[name] == settings("fitted")[name] for name in plain)
    assert "--embedding-l2 is for" in refusal(
        "train", *job, "--optimizer", "sgd", "--embedding-l2", 1
    )


def test_ids_that_recur_get_a_higher_rate():
    rates = []
    for n_ids in (20, 10**9):
        dice = random.Random(1)
        rows = [[i % 2] + [f"v{dice.randrange(n_ids)}" for _ in range(8)] for i in range(5000)]
        write("a", ["label,a,b,c,d,e,f,g,h", *(",".join(map(str, row)) for row in rows)])
        train("--data", "a", "--epochs", 1)
        rates.append(float(settings()["sparse_lr"]))
    assert rates[0] > 2.5 * rates[1]


def test_few_numbers_that_recur_have_an_id_each_and_others_share_few():
    dice = random.Random(1)
    codes, noise = range(7000, 7600, 30), [dice.gauss(50, 1) for _ in range(4000)]
    write("a", ["label,gain", *(f"{i % 2},{codes[i % 20]}" for i in range(4000))])
    result = train("--data", "a", "--eval", "a", "--model", "lr")
    assert (result["table_rows"], result["eval"]["accuracy"]) == (20, 1)
    write("a", ["label,level", *(f"{int(abs(x - 50) < 0.7)},{x}" for x in noise)])
    result = train("--data", "a", "--eval", "a", "--model", "lr")
    assert 10 < result["table_rows"] < 20
    assert result["eval"]["auc"] > 0.95


def test_a_job_that_ends_worse_than_it_was_says_so(job):
    tail = ["--data", long_tail("tail.csv", 6000), "--eval-split", 0.3, "--lr", 0.3]
    log = train(*tail, "--epochs", 6)["log"]
    said = re.search(r"ends worse than it was: its held-out loss is (\S+), and was (\S+) at", log)
    losses = [loop["eval"]["loss"] for loop in loops() if "eval" in loop]
    assert [float(it) for it in said.groups()] == pytest.approx([losses[-1], min(losses)], 1e-4)
    assert "ends worse" in pathlib.Path("run/report.html").read_text()
    assert "worse" not in train(*job, "--eval", clicks("held.csv", 2000, seed=2), out="old")["log"]
    ruined = train(*job, "--eval", "held.csv", "--init-from", "old", "--lr", 3, "--epochs", 1)
    assert "at step 0\n  The model of --init-from is better" in ruined["log"]


@pytest.mark.optimised_only
def test_cross_layers_of_low_rank_learn_an_interaction():
    job = ["--data", clicks("a", 60000), "--label", "clicked", "--eval-split", 0.2]
    low = train(*job, "--model", "dcn", "--cross-rank", 8, "--hidden", 1, "--init-std", 0.3)
    assert low["eval"]["auc"] > 0.85
    run(command("export", "--from", "run", "--to", "run.safetensors"))
    assert b'"cross1.projection"' in pathlib.Path("run.safetensors").read_bytes()


@pytest.mark.optimised_only
def test_a_warm_start_on_a_few_rows_keeps_what_was_learnt():
    held = ["--eval", clicks("held.csv", 5000, seed=2), "--label", "clicked"]
    before = train("--data", clicks("a", 30000), *held, out="old")["eval"]["loss"]
    for n_rows in (100, 2000):
        after = train("--data", clicks("b", n_rows, seed=3), "--init-from", "old", *held)
        assert after["eval"]["loss"] < 1.05 * before


@pytest.mark.parametrize(
    ("one_in", "validation_rows"), [(500, 0), (100, 3000), (20, 3000), (2, 2000)]
)
@pytest.mark.optimised_only
def test_a_rare_class_gets_more_validation_rows_or_none(one_in, validation_rows):
    write("a", ["label,x", *(f"{int(i % one_in == 0)},v{i % 7}" for i in range(20000))])
    found = train("--data", "a", "--model", "lr").get("validation", {"rows": 0})
    assert found["rows"] == pytest.approx(validation_rows, rel=0.06)


@pytest.mark.parametrize("length", [[], ["--epochs", 1]])
def test_weights_that_are_all_zero_are_refused(length):
    write("a", ["label,x,w", *(f"{i % 2},v{i % 7},0" for i in range(2000))])
    assert "has the weight 0" in refusal("train", "--data", "a", "--weight", "w", *length)
