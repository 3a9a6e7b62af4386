"""The workers update the dense weights to the servers' bits, and scoring pulls them once for each
version."""

import os
import signal

import pytest
from harness import (
    await_step,
    checkpoints,
    command,
    descendants,
    last_words,
    long_tail,
    predict,
    run,
    summary,
    train,
    write,
)

ON_SERVERS = "dense weights on the servers"

BATCH = 1024  # rows that are scored at a time


def numbers(name, batches):
    rows = (f"{i % 2},{i % 7 + 0.5},{i % 2 + i % 3 + 0.25}" for i in range(batches * BATCH))
    return write(name, ["label,a,b", *rows])


MODEL = ["--model", "mlp", "--buckets", 0, "--epochs", 2]  # it has no ids


def requests(server, *args):
    """A model without ids has nothing else to pull, so more batches must not mean more requests."""
    before = server.status()["requests"]
    run(command(*args, "--servers", server.endpoint))
    return server.status()["requests"] - before


def test_predict_keeps_them_from_batch_to_batch(serve):
    train(*MODEL, "--data", numbers("train.csv", 1))
    server = serve()
    few, many = (
        requests(server, "predict", "--from", "run", "--data", numbers("new.csv", batches))
        for batches in (1, 70)
    )
    assert few == many > 0


def test_evaluation_keeps_them_for_a_pass_and_no_longer(serve):
    server = serve()
    job = ["train", *MODEL, "--data", numbers("train.csv", 1), "--out", "run", "--overwrite"]
    few, many = (requests(server, *job, "--eval", numbers("held.csv", n)) for n in (1, 70))
    assert few == many > 0
    scored = run(command("predict", "--from", "run", "--data", "held.csv")).stderr
    assert f"loss {summary()['eval']['loss']:.6g}" in scored


def test_training_steps_send_them_to_no_server(serve):
    server = serve()
    job = ["train", *MODEL, "--data", numbers("train.csv", 1), "--out", "run", "--overwrite"]
    few, many = (requests(server, *job, "--batch-size", size) for size in (BATCH, 16))
    assert few == many > 0


def wide_job(*more):
    """Three buckets for three workers, cut inside a layer. The last step has a single row."""
    model = ["--dim", 4, "--hidden", "600,500", "--batch-size", 50, "--loop-steps", 3]
    return ["--data", long_tail("tail.csv", 301), *model, "--epochs", 2, *more]


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer adam --warmup 3 --decay linear",
        "--optimizer ftrl --l1 0.0001 --clip 0.1",
        "--optimizer momentum --lr 0.01 --l2 0.01 --skip-passes all",
    ],
)
def test_workers_and_servers_give_the_same_bits(flags):
    """MPI does not encrypt, so a job that asks for encryption leaves them to the servers."""
    job = wide_job(*flags.split(), "--threads", 2)
    own, served = train(*job, workers=3), train(*job, "--encrypt", workers=3)
    assert ON_SERVERS not in own["log"]
    assert ON_SERVERS in served["log"]
    assert own["model_digest"] == served["model_digest"]


@pytest.mark.threaded
def test_the_optimizers_state_goes_through_checkpoints_of_changes(sparse_job, start):
    job = [*sparse_job, "--hidden", "300,300", "--epochs", 1, "--threads", 3]
    calm = train(*job, out="calm")["model_digest"]
    process = start(command("train", *job, "--checkpoint-every", 10, "--out", "run"))
    await_step(process, 30)
    process.terminate()
    last_words(process, 75)
    assert checkpoints()
    run(command("train", *job, "--out", "run", "--resume"))
    assert summary()["model_digest"] == calm
    assert predict("tail.csv") == predict("tail.csv", "calm")


@pytest.mark.optimised_only
def test_between_hosts_they_travel_by_mpi_only_when_encryption_is_off(network):
    hosts = ",".join(host.name for host in network.hosts[:2])
    found = []
    for flags in ([], ["--no-encrypt"]):
        words = command("train", *wide_job(*flags), "--out", "run", "--overwrite", workers=2)
        words[words.index("-n") : words.index("-n")] = ["--host", hosts]
        found.append((ON_SERVERS in run([*network.on, *words]).stderr, summary()["model_digest"]))
    assert found == [(True, found[0][1]), (False, found[0][1])]


@pytest.mark.optimised_only
def test_a_frozen_worker_is_named_though_no_server_sees_the_steps(serve, start):
    job = ["--model", "mlp", "--buckets", 0, "--data", numbers("train.csv", 1), "--epochs", 10**5]
    job += ["--servers", serve().endpoint, "--timeout", 1, "--out", "run"]
    mpirun = start(command("train", *job, workers=2))
    await_step(mpirun, 1)
    frozen = descendants(mpirun.pid)[-1]
    os.kill(frozen, signal.SIGSTOP)
    assert "worker 1" in last_words(mpirun)


@pytest.mark.optimised_only
def test_many_workers_leave_a_small_model_to_the_servers():
    job = [*MODEL, "--hidden", 8, "--data", numbers("train.csv", 1)]
    assert ON_SERVERS in train(*job, workers=9)["log"]
