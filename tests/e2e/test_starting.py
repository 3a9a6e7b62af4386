"""What the programs make of the launcher that started them. soak_slurm.py has the real srun and
MPICH; here their variables stand in for them."""

import os
import pathlib
import re
import shlex
import subprocess

import pytest
from harness import MPIRUN, SERVER, WORKER, command, digest, ranks, refusal, run, summary, train


@pytest.mark.optimised_only
def test_server_ranks_and_the_colon_form_give_the_same_job(job):
    one_program = train(*job, workers=2, servers=1)
    assert re.search(r"cluster: 2 workers with \d+ threads?, 1 server\n", one_program["log"])
    assert "server_ranks:" not in pathlib.Path("run/job.yaml").read_text()
    probe = [*MPIRUN, "-n", "1", "true", ":", "-n", "1", "true"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this mpirun crashes on a command line with two programs")
    run([*MPIRUN, "-n", 1, SERVER, ":", "-n", 2, WORKER, "train", *job, "--out", "colon"])
    assert summary("colon")["model_digest"] == one_program["model_digest"]


@pytest.mark.parametrize("workers", [0, 2])
def test_server_ranks_must_leave_a_worker(job, workers):
    log = refusal("train", *job, "--server-ranks", 2, workers=workers)
    assert log.count(f"--server-ranks 2 leaves no worker in a job of {workers or 1} process") == 1


@pytest.mark.parametrize(
    ("variables", "launcher"),
    [(["SLURM_STEP_NUM_TASKS=2"], "srun"), (["PMI_SIZE=2"], "another MPI's launcher")],
)
def test_processes_that_mpi_cannot_join_are_refused(job, variables, launcher):
    started = ["env", "LSAN_OPTIONS=detect_leaks=0", *variables]
    for words in [command("train", *job, "--out", "run"), [SERVER]]:
        log = run([*started, *words], status=2).stderr
        assert f"{launcher} started 2 processes, but MPI cannot join them" in log
    assert not os.path.exists("run")


def test_programs_that_are_meant_to_be_alone_run(job, serve):
    expected, two_tasks = digest(*job), "SLURM_STEP_NUM_TASKS=2"
    server = serve(on=["env", two_tasks])
    for variables in [
        ["SLURM_JOB_ID=1", "SLURM_NTASKS=2"],  # in a batch script
        ["SLURM_STEP_NUM_TASKS=1"],
        [two_tasks, "SLURM_PTY_PORT=1"],
        [two_tasks, "PMI_SIZE=2", "PMI_RANK=1", "PARAMUX_ALONE=1"],
    ]:
        words = command("train", *job, "--servers", server.endpoint, "--out", "run", "--overwrite")
        assert expected in run(["env", *variables, *words]).stdout


def test_a_lone_rank_runs_one_program_after_another(job):
    steps = [["train", *job, "--out", "run"], ["predict", "--from", "run", "--data", "train.csv"]]
    first, second = (shlex.join(command(*words)) for words in steps)
    run([*MPIRUN, "-n", 1, "sh", "-ec", f"{first}; {second} >predictions"])
    assert len(pathlib.Path("predictions").read_text().splitlines()) == 3000


def test_a_server_takes_as_many_clients_as_the_hard_limit_allows(serve):
    server = serve(on=["prlimit", "--nofile=256:900"])
    limits = pathlib.Path(f"/proc/{server.process.pid}/limits").read_text()
    assert re.search(r"Max open files +900 +900 ", limits)


def test_an_option_that_only_one_worker_has_is_named(job):
    words = command("train", *job, "--out", "run")
    log = run(ranks(words, [*words, "--encrypt"]), status=2).stderr
    assert 'worker 1 has "encrypt: true" where worker 0 has no such option' in log
