"""With replicas, a lost server costs no step and no bit."""

import os
import signal

import pytest
from harness import (
    LAUNCH,
    await_step,
    command,
    digest,
    last_words,
    launched_pid,
    loops,
    refusal,
    run,
    steps_done,
    summary,
    write,
)


class Training:
    """A job that trains until the test has done its harm, and is then compared with a calm one."""

    def __init__(self, start, job, workers, launcher):
        self.job, self.workers, self.log = job, workers, ""
        flags = ["--epochs", 10**5, "--timeout", 2, "--replicas", 2, "--checkpoint-every", 50]
        self.process = start(launcher(["train", *job, *flags, "--out", "run"]))
        self.go_on()

    def go_on(self):
        await_step(self.process, steps_done() + 30)

    def await_line(self, text):
        """The job logs each epoch, so a hang here ends at the test's own limit."""
        for _ in range(2000):
            line = self.process.stderr.readline()
            assert line, self.log
            self.log += line
            if text in line:
                return self.go_on()
        raise AssertionError(self.log)

    def check_same_bits(self):
        self.process.send_signal(signal.SIGUSR1)
        assert "resuming" not in self.log + last_words(self.process, 75)
        steps = [loop["steps"] for loop in loops()]
        assert steps == list(range(10, steps[-1] + 1, 10))
        job = [*self.job, "--epochs", steps[-1] // 300 + 1]
        expected = digest(*job, out="calm", workers=self.workers)
        assert digest(*job, "--resume", workers=self.workers) == expected


def on_servers(servers, workers):
    endpoints = ",".join(server.endpoint for server in servers)
    return lambda job: command(*job, "--servers", endpoints, workers=workers)


@pytest.mark.parametrize(
    ("workers", "staleness"),
    [pytest.param(0, 0, marks=pytest.mark.threaded), (2, 0), (3, 2)],
)
def test_each_server_is_killed_in_turn_and_refilled(sparse_job, serve, start, workers, staleness):
    servers = [serve("--threads", 1), serve("--threads", 3)]
    job = [*sparse_job, "--staleness", staleness]
    job += ["--min-count", 2, "--max-rows", 5000, "--ttl", 400, "--row-type", "bf16"] * (
        workers == 2
    )
    training = Training(start, job, workers, on_servers(servers, workers))
    for server in servers:
        server.kill()
        training.await_line(f"{server.endpoint} closed the connection; going on")
        serve("--listen", server.endpoint)
        training.await_line(f"{server.endpoint} is back")
    training.check_same_bits()


@pytest.mark.threaded
def test_a_frozen_server_is_dropped_and_refilled_when_it_thaws(sparse_job, serve, start):
    frozen, other, third = serve(), serve(), serve()
    training = Training(start, sparse_job, 0, on_servers([frozen, other, third], 0))
    frozen.process.send_signal(signal.SIGSTOP)
    training.await_line(f"{frozen.endpoint} has not answered for 2 s; going on")
    frozen.process.send_signal(signal.SIGCONT)
    training.await_line(f"{frozen.endpoint} is back")
    other.kill()
    training.await_line(f"{other.endpoint} closed the connection; going on")
    training.check_same_bits()


@pytest.mark.parametrize("cut_from", [[1], pytest.param([0, 1], marks=pytest.mark.optimised_only)])
def test_a_server_is_cut_off_from_some_or_all_workers(sparse_job, network, serve, start, cut_from):
    far, near = network.hosts[2], network.hosts[0]
    servers = [serve("--listen", f"{host.address}:0", on=host.on) for host in (far, near)]
    hostfile = write("hosts", ["host1", "host2"])
    endpoints = ",".join(server.endpoint for server in servers)
    launch = [*network.on, *LAUNCH, "--hostfile", hostfile, "--restarts", 0, "--"]
    job = [*sparse_job, "--staleness", len(cut_from) - 1]
    training = Training(start, job, 2, lambda job: [*launch, *job, "--servers", endpoints])
    far.cut_off(*(network.hosts[i] for i in cut_from))
    training.await_line("going on with its replicas")
    far.reconnect()
    training.await_line(f"{servers[0].endpoint} is back")
    servers[1].kill()
    training.await_line(f"{servers[1].endpoint} closed the connection; going on")
    training.check_same_bits()


@pytest.mark.optimised_only
def test_the_launcher_starts_servers_for_replicas_and_revives_them(sparse_job, start):
    launch = [*LAUNCH, "--servers", 2, "--logs", "logs", "--restarts", 0, "--"]
    training = Training(start, sparse_job, 0, lambda job: [*launch, *job])
    for name in ("server-0", "server-1"):
        os.kill(launched_pid(name), signal.SIGKILL)
        training.await_line("is back")
    training.check_same_bits()


def test_losing_every_copy_ends_the_job(sparse_job, serve, start):
    servers = [serve(), serve()]
    training = Training(start, sparse_job, 2, on_servers(servers, 2))
    for server in servers:
        server.kill()
    assert "No other server has a whole copy" in last_words(training.process)


def test_a_job_starts_while_a_server_is_down(sparse_job, serve):
    down, up = serve(), serve()
    down.kill()
    flags = ["--servers", f"{down.endpoint},{up.endpoint}", "--replicas", 2, "--timeout", 1]
    assert digest(*sparse_job, *flags) == digest(*sparse_job)


def test_replicas_need_enough_distinct_stand_alone_servers(job, serve):
    one, job = serve().endpoint, ["train", *job, "--replicas", 2]
    assert "needs stand-alone servers" in refusal(*job, workers=2)
    assert "need as many servers" in refusal(*job, "--servers", one)
    assert "Name each server once" in refusal(*job, "--servers", f"{one},{one}")


def test_a_restart_frees_the_tables_of_the_attempt_before(sparse_job, serve, start):
    server = serve()
    job = [*sparse_job, "--servers", server.endpoint, "--timeout", 1000, "--out", "run"]
    first = start(command("train", *job, "--epochs", 1000))
    await_step(first, 10)
    first.kill()
    assert len(server.status()["jobs"]) == 1
    run(command("train", *job, "--resume"))
    assert server.status()["jobs"] == []
    assert summary()["model_digest"] == digest(*sparse_job)
