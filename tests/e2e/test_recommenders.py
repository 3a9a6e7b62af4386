"""What holds for all four recommender jobs."""

import os
import pathlib
import re
import signal
import sys

import numpy as np
import pytest
from events import job_of, pairs, printed, rows_of
from graphs import outputs_of
from harness import (
    BIN,
    LAUNCH,
    ROOT,
    await_step,
    checkpoints,
    command,
    digest,
    last_words,
    launched_pid,
    run,
    summary,
    train,
    wait_for,
    write,
)

every_job = pytest.mark.parametrize("kind", ["din", "mmoe", "two-tower", "rank"])


@every_job
@pytest.mark.threaded
def test_the_bits_do_not_depend_on_threads_or_passes(kind):
    job = [*job_of(kind, 700), "--epochs", 2, "--dropout", 0.1, "--eval-split", 0.2]
    plain = digest(*job, "--threads", 1, "--check-numerics", "--skip-passes", "all")
    assert digest(*job, "--threads", 3) == plain


@every_job
@pytest.mark.optimised_only
def test_a_killed_job_ends_with_the_same_bits_under_mpirun(kind, start):
    job = [*job_of(kind, 4000), "--batch-size", 20, "--epochs", 6, "--loop-steps", 10]
    expected = digest(*job, out="calm", workers=2)
    launcher = start(
        [*LAUNCH, "--workers", 2, "--restarts", 1, "--logs", "logs", "--", "train", *job]
        + ["--checkpoint-every", 30, "--out", "run"]
    )
    await_step(launcher, 250)
    run(["kill", "-KILL", launched_pid("worker-1")])
    assert last_words(launcher, 0).count("; restart ") == 1
    assert "resuming at step" in pathlib.Path("logs/worker-0.log").read_text()
    assert summary()["model_digest"] == expected


@every_job
def test_an_export_predicts_the_same(kind):
    train(*job_of(kind, 400), "--epochs", 2)
    run(command("export", "--from", "run", "--to", "out.onnx"))
    run(command("encode", "--from", "run", "--data", "train.csv", "--to", "in.npz"))
    with np.load("in.npz") as inputs:
        found = outputs_of("out.onnx", **inputs)
    rows = printed("predict", "--from", "run", "--data", "train.csv")
    wanted = np.array([row[:3] for row in rows], float)
    np.testing.assert_allclose(found["prediction"][:, :3], wanted, rtol=1e-5, atol=1e-5)
    assert wanted[:, 0].std() > 1e-3
    if kind == "mmoe":
        assert [row[3] for row in rows] == ["LMS"[i] for i in found["prediction"][:, 3:].argmax(1)]
    if kind == "two-tower":
        products = (found["query"] * found["item"]).sum(1)
        np.testing.assert_allclose(products, wanted[:, 0], atol=1e-5)


@every_job
@pytest.mark.optimised_only
def test_tune_trains_a_winner_and_the_report_shows_its_metric(kind):
    run(command("tune", *job_of(kind, 1200), "--trials", 4, "--eval-split", 0.2, "--out", "run"))
    trials = pathlib.Path("run/trials.tsv").read_text().splitlines()
    losses = {line.split("\t")[2] for line in trials[1:]}
    assert len(losses) > 3
    assert summary()["eval"]["loss"] < summary()["eval"]["baseline_loss"]
    shown = {"din": ">sequence", "mmoe": "id=labels", "two-tower": "recall@10", "rank": "NDCG@10"}
    page = pathlib.Path("run/report.html").read_text()
    assert shown[kind] in page
    assert "id=importance" in page


@every_job
def test_a_warm_start_keeps_the_job_and_takes_a_new_column(kind):
    before = train(*job_of(kind, 500), "--epochs", 1, "--eval", "train.csv", out="old")
    header, *rows = pathlib.Path("train.csv").read_text().splitlines()
    wider = write("new.csv", [f"age,{header}", *(f"{i % 50},{it}" for i, it in enumerate(rows))])
    flags = ["--epochs", 1, "--lr", 0, "--sparse-lr", 0, "--init-std", 1e-9]
    after = train("--init-from", "old", "--data", wider, "--eval", wider, *flags)
    assert after["eval"]["loss"] == pytest.approx(before["eval"]["loss"], rel=1e-5)
    assert after["eval"].keys() == before["eval"].keys()


@every_job
@pytest.mark.optimised_only
def test_python_trains_on_a_frame_and_predicts_as_the_command_does(kind, px, pa):
    _, _, *flags = job_of(kind, 400)
    options = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    rows = rows_of("train.csv")
    table = pa.csv.read_csv("train.csv")
    with px.train(table, epochs=2, out="frame", verbose=False, **options) as model:
        assert model.summary["model_digest"] == digest("--data", "train.csv", *flags, "--epochs", 2)
        found = model.predict(table).reshape(len(rows), -1)
        assert model.labels == (
            ["click", "sale", "amount", *["size"] * 3] if kind == "mmoe" else []
        )
    wanted = [row[:3] for row in printed("predict", "--from", "run", "--data", "train.csv")]
    np.testing.assert_allclose(found[:, :3], np.array(wanted, float), rtol=1e-7)


@pytest.mark.parametrize("kind", ["two-tower", "rank"])
def test_a_stopped_job_goes_on_with_more_workers_and_trains_on_every_row(kind, start):
    job = [*job_of(kind, 600), "--batch-size", 8, "--loop-steps", 7, "--out", "run"]
    process = start(command("train", *job, "--epochs", 10000, "--checkpoint-every", 7))
    wait_for(checkpoints)
    process.send_signal(signal.SIGUSR1)
    last_words(process, 75)
    n_rows = len(rows_of("train.csv"))
    epochs = int(checkpoints()[-1].name[5:]) // -(-n_rows // 8) + 2
    run(command("train", *job, "--epochs", epochs, "--resume", workers=3))
    assert summary()["rows_trained"] == epochs * n_rows


@pytest.mark.optimised_only
def test_the_manuals_page_leads_from_a_log_to_unseen_items_that_suit_each_user(monkeypatch):
    events = [(row["user"], row["item"]) for row in rows_of(pairs("all.csv", 3000))]
    events = [(f"{user}-{i % 20}", item) for i, (user, item) in enumerate(events)]
    write("events.csv", ["user,item,time", *(f"{u},{it},{i}" for i, (u, it) in enumerate(events))])
    page = (ROOT / "docs/recommending.md").read_text()
    script = ["import subprocess"]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        script.append(code if language == "python" else f"subprocess.check_call({code!r}, shell=1)")
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    run([sys.executable, "-c", "\n".join(script)])
    top = [(row["user"], row["item"]) for row in rows_of("top10.csv")]
    assert len(top) == 10 * len({user for user, _ in events})
    assert not set(top) & set(events)
    suits = [int(user[1:].split("-")[0]) % 6 == int(item[1:]) % 6 for user, item in top[::10]]
    assert np.mean(suits) > 0.9
