"""The tune command."""

import csv
import pathlib
import signal

import pytest
from harness import (
    clicks,
    command,
    contents,
    digest,
    last_words,
    predict,
    refusal,
    run,
    summary,
    train,
    wait_for,
)

SMALL = ["--dim", 4, "--hidden", 8]


def trials(out="run"):
    path = pathlib.Path(out, "trials.tsv")
    return (
        list(csv.DictReader(path.read_text().splitlines(), delimiter="\t")) if path.exists() else []
    )


def results(out="run"):
    return sorted(
        [it[name] for name in it if name not in ("search", "seconds")] for it in trials(out)
    )


def tune(*args, out="run", **where):
    done = run(command("tune", *args, "--out", out, **where))
    return {**summary(out), "log": done.stderr}


@pytest.mark.threaded
def test_the_winner_is_an_ordinary_run(job):
    held = ["--eval", clicks("held.csv", 2000, seed=2)]
    tuned = tune(*job, *held, *SMALL, "--trials", 4)
    assert {it["trial"] for it in trials()} == {"1", "2", "3", "4"}
    assert {(it["dim"], it["hidden"]) for it in trials()} == {("", "")}
    whole = [it for it in trials() if it["length"] == "whole"]
    assert f"trial {min(whole, key=lambda it: float(it['loss']))['trial']} wins" in tuned["log"]
    defaults = next(it for it in whole if it["trial"] == "1" and not it["epochs"])
    plain = train(*job, *held, *SMALL, out="plain")["eval"]["loss"]
    assert float(defaults["loss"]) == pytest.approx(plain, abs=1e-6)
    assert digest("run/job.yaml", out="again") == tuned["model_digest"]
    assert predict("held.csv") == predict("held.csv", "again")
    assert pathlib.Path("run/report.html").read_text().count("<td>short") == len(trials()) - len(
        whole
    )
    train(*job, "--epochs", 1)
    assert not trials()


@pytest.mark.optimised_only
def test_it_mends_defaults_that_do_not_suit_the_job(job):
    clicks("train.csv", 10000)
    job = [*job, "--eval", clicks("held.csv", 3000, seed=2), "--epochs", 4, "--lr", 0.01]
    assert (
        tune(*job, "--trials", 19)["eval"]["loss"] < 0.97 * train(*job, out="plain")["eval"]["loss"]
    )


@pytest.mark.optimised_only
def test_ranks_share_the_trials_and_find_the_same(job):
    job = [*job, *SMALL, "--trials", 5]
    tune(*job)
    tune(*job, out="shared", workers=3, servers=1)
    assert results("shared") == results()


@pytest.mark.optimised_only
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_search_resumes(job, start, ending):
    job = [*job, "--trials", 19]
    expected = tune(*job, out="calm")
    process = start(command("tune", *job, "--out", "run"))
    wait_for(lambda: len(trials()) > 3)
    process.send_signal(ending)
    last_words(process, 75 if ending == signal.SIGINT else -ending)
    n_before = len(trials())
    resumed = tune("run/job.yaml", "--resume")
    assert resumed["model_digest"] == expected["model_digest"]
    assert results() == results("calm")
    assert resumed["log"].count(" s; --") == len(trials()) - n_before
    again = tune(*job, "--resume")
    assert " s; --" not in again["log"]
    assert again["model_digest"] == expected["model_digest"]


def test_a_search_of_other_data_is_not_resumed(job):
    tune(*job, *SMALL, "--trials", 1)
    pathlib.Path("run/checkpoints").rename("gone")
    clicks("train.csv", 3000, seed=5)
    assert "resuming the search" not in tune(*job, *SMALL, "--trials", 1, "--resume")["log"]


def test_an_old_run_stays_until_the_winner_has_a_checkpoint(job, start):
    train(*job, "--epochs", 1)
    before = contents("run")
    process = start(command("tune", *job, "--budget", "1h", "--out", "run", "--overwrite"))
    wait_for(lambda: trials("run/.paramux-next"))
    process.send_signal(signal.SIGINT)
    last_words(process, 75)
    assert before.items() <= contents("run").items()
    assert "resuming the search" in tune(*job, "--trials", 1, "--overwrite", "--resume")["log"]
    assert trials()


def test_a_budget_that_is_too_short_gives_the_defaults(job):
    tuned = tune(*job, *SMALL, "--budget", "0.001s")
    assert "warning: no trial ended within the budget" in tuned["log"]
    assert len(predict("train.csv")) == 3000


def test_refusals(job):
    assert '"5" is not a time' in refusal("tune", *job, "--budget", 5)
    assert "does not take --budget" in refusal("train", *job, "--budget", "5s")
    train(*job, "--epochs", 1)
    assert "cannot take --init-from" in refusal("tune", *job, "--init-from", "run")
    assert "every setting" in refusal("tune", "run/job.yaml", "--out", "next")
    assert not pathlib.Path("next").exists()
