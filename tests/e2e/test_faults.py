"""Whatever dies, the rest end with a clear error, and nothing is left running."""

import os
import pathlib
import signal
import socket

import pytest
from harness import (
    LIMIT,
    SERVER,
    children,
    command,
    digest,
    is_running,
    last_words,
    refusal,
    run,
    train,
    wait_for,
)


@pytest.fixture
def endless(job, start):
    """Starts a job that would run for hours, and returns once it has trained a loop."""

    def launch(*args, **where):
        process = start(
            command(
                "train", *job, "--epochs", 10**6, "--timeout", 3, "--out", "endless", *args, **where
            )
        )
        metrics = pathlib.Path("endless/metrics.jsonl")
        wait_for(lambda: process.poll() is not None or metrics.exists() and metrics.stat().st_size)
        assert process.poll() is None, process.stderr.read()
        return process

    return launch


def rank_pid(mpirun, rank):
    marker = f"OMPI_COMM_WORLD_RANK={rank}".encode()
    return next(
        p
        for p in children(mpirun.pid)
        if marker in pathlib.Path(f"/proc/{p}/environ").read_bytes().split(b"\0")
    )


@pytest.mark.threaded
@pytest.mark.parametrize(
    ("blow", "message"),
    [(signal.SIGKILL, "closed the connection"), (signal.SIGSTOP, "has not answered for 3 s")],
)
def test_a_lost_server(endless, serve, blow, message):
    lost, other = serve(), serve()
    worker = endless("--servers", f"{other.endpoint},{lost.endpoint}")
    lost.process.send_signal(blow)
    assert f"the server at {lost.endpoint} {message}" in last_words(worker)
    assert other.status()["jobs"] == []
    lost.kill()


@pytest.mark.threaded
def test_a_server_outlives_a_killed_worker_and_drops_its_tables(endless, serve, job):
    server = serve()
    worker = endless("--servers", server.endpoint)
    assert digest(*job, "--servers", server.endpoint) == digest(*job)  # two jobs share it
    (running,) = server.status()["jobs"]
    assert (running["workers"], running["tables"]) == (1, 2)
    assert running["rows"] > 300
    assert "1/1" in run([SERVER, "status", server.endpoint]).stdout
    worker.kill()
    wait_for(lambda: not server.status()["jobs"])
    assert digest(*job, "--servers", server.endpoint) == digest(*job)
    assert "worker 0 has been silent for 3 s" in server.stop()


@pytest.mark.parametrize("victim", ["server", "worker", "mpirun"])
def test_a_killed_process_ends_the_whole_mpi_job(endless, victim):
    mpirun = endless(workers=2, servers=1)
    ranks = children(mpirun.pid)
    assert len(ranks) == 3
    os.kill(
        {"server": rank_pid(mpirun, 0), "worker": rank_pid(mpirun, 2), "mpirun": mpirun.pid}[
            victim
        ],
        signal.SIGKILL,
    )
    log = mpirun.communicate(timeout=LIMIT)[1]
    assert mpirun.returncode != 0
    assert victim == "mpirun" or "signal 9" in log
    wait_for(lambda: not any(map(is_running, ranks)))


@pytest.mark.parametrize(
    ("servers", "message"), [(1, "worker 1 has been silent for 3 s"), (0, "for 3 s")]
)
def test_a_frozen_worker_is_named_and_ends_the_job(endless, servers, message):
    mpirun = endless(workers=2, servers=servers)
    ranks = children(mpirun.pid)
    os.kill(rank_pid(mpirun, servers + 1), signal.SIGSTOP)
    assert message in last_words(mpirun)
    wait_for(lambda: not any(map(is_running, ranks)))


def test_a_slow_step_is_not_a_dead_peer(job, serve, sanitized):
    """Each step keeps the one pool thread busy for longer than the time-out."""
    hidden = "512,512,512" if sanitized else "2048,2048,2048"  # checked products are 50x slower
    wide = ["--model", "mlp", "--hidden", hidden, "--batch-size", 3000, "--epochs", 1]
    assert (
        train(*job, *wide, "--threads", 1, "--timeout", 1, "--servers", serve().endpoint)["steps"]
        == 1
    )


def test_a_missing_server_and_a_busy_port(job, serve):
    serve()  # makes the key
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        endpoint = f"tcp://127.0.0.1:{holder.getsockname()[1]}"
        log = refusal("train", *job, "--servers", endpoint, "--timeout", 1, status=1, workers=2)
        assert log.count(f"the server at {endpoint} has not answered for 1 s") == 1
        holder.listen()
        assert (
            f"cannot listen on {endpoint}: Address already in use"
            in run([SERVER, "--listen", endpoint], status=1).stderr
        )


def test_a_busy_ipc_path_is_not_taken_over(serve):
    first = serve("--listen", "ipc://server.sock")
    assert "Address already in use" in run([SERVER, "--listen", first.endpoint], status=1).stderr
    assert first.status()["jobs"] == []
    assert (
        "a file of that name"
        in run([SERVER, "--listen", "ipc://config/paramux/key"], status=2).stderr
    )


@pytest.mark.threaded
@pytest.mark.parametrize(
    ("flags", "message"), [([], "refused the key"), (["--encrypt"], "it has another key")]
)
def test_a_wrong_key(job, serve, flags, message):
    server = serve(*flags)
    serve("--key-file", "other.key")
    assert message in refusal(
        "train", *job, "--servers", server.endpoint, "--key-file", "other.key"
    )
    assert server.status()["requests"] == 1
    assert digest(*job, "--servers", server.endpoint) == digest(*job)


def test_encryption_is_never_dropped_unasked(job, serve):
    assert "does not encrypt" in refusal("train", *job, "--servers", serve().endpoint, "--encrypt")


def test_the_key_file_is_private(job, serve):
    server = serve()
    key = pathlib.Path("config/paramux/key")
    assert key.stat().st_mode & 0o777 == 0o600
    assert "cannot open the key file" in refusal(
        "train", *job, "--servers", server.endpoint, "--key-file", "none"
    )
    key.chmod(0o644)
    assert "chmod 600" in refusal("train", *job, "--servers", server.endpoint)
    assert key.read_text().strip() not in server.stop()


def test_a_server_named_twice(job, serve):
    endpoint = serve().endpoint
    assert "Name each server once" in refusal("train", *job, "--servers", f"{endpoint},{endpoint}")


@pytest.mark.parametrize("workers", [0, 2])
def test_divergence_stops_the_job(job, workers):
    log = refusal(
        "train", *job, "--optimizer", "sgd", "--lr", 1e20, "--out", "run", workers=workers
    )
    assert log.count("is NaN or infinite, and was not applied") == 1
    assert not pathlib.Path("run/checkpoints").exists()
