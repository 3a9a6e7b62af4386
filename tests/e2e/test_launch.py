"""scripts/launch.sh, on this machine and on hosts in network namespaces."""

import os
import pathlib
import shutil
import signal
import time

import pytest
from harness import (
    BIN,
    LAUNCH,
    MPIRUN,
    SERVER,
    WORKER,
    await_step,
    checkpoints,
    clicks,
    descendants,
    digest,
    is_running,
    last_words,
    launched_pid,
    refusal,
    run,
    summary,
    wait_for,
    write,
)


@pytest.fixture
def across(network):
    """The start of a command that launches a job on three hosts."""
    write("hosts", ["# the cluster", "host1", "host2 slots=1", "", "host3"])
    return [*network.on, *LAUNCH, "--hostfile", "hosts", "--logs", "logs"]


@pytest.mark.parametrize("servers", [0, 2])
@pytest.mark.optimised_only
def test_three_hosts_and_arguments_that_arrive_unchanged(network, across, servers):
    label, name = """it's a "label" $HOME `id` \\ ; é""", "-- my : data*'.csv"
    escaped = label.replace('"', '""')
    write(
        name, [f'"{escaped}",--mca,:,k', *(f"{i % 2},a{i % 3},b{i},c{i % 2}" for i in range(999))]
    )
    job = ["--data", f"./{name}", "--label", label, "--ignore", ":", "--categorical=--mca"]
    run([*across, "--servers", servers, "--", "train", *job, "--out", "my run"])
    assert summary("my run")["model_digest"] == digest("my run/job.yaml", workers=3)
    job_file = pathlib.Path("my run/job.yaml").read_text()
    assert label in job_file
    assert "categorical: --mca\n" in job_file
    assert "ignore: ':'\n" in job_file
    for rank in range(3):
        assert f"started on host{rank + 1} " in pathlib.Path(f"logs/worker-{rank}.log").read_text()
    assert len(list(pathlib.Path("logs").glob("server-*.log"))) == servers
    assert network.processes() == []


def test_without_a_shared_file_system_the_first_worker_saves_and_restores(
    network, across, sparse_job
):
    pathlib.Path("local").mkdir()
    for host in network.hosts[1:]:
        host.sh("mount -t tmpfs none local")
    job = [*across, "--", "train", *sparse_job, "--out", "local/run"]
    run([*job, "--epochs", 1])
    assert sorted(path.name for path in checkpoints("local/run")[0].iterdir()) == [
        "manifest",
        "rows-0",
    ]
    assert "resuming at step 300 " in run([*job, "--resume"]).stderr
    assert summary("local/run")["model_digest"] == digest(*sparse_job, workers=3)


@pytest.mark.optimised_only
def test_what_a_host_lacks_is_named_before_the_job_starts(network, across, job):
    pathlib.Path("data").mkdir()
    shutil.copy("train.csv", "data")
    network.hosts[1].sh("mount -t tmpfs none data")
    write("job.yaml", ["data: data/train.csv", "label: clicked"])
    log = run([*across, "--", "train", "job.yaml"], status=2).stderr
    assert "host2 lacks data/train.csv" in log
    bare = [*network.on, *MPIRUN, "--host", "host1,host2", WORKER, "train", "job.yaml"]
    assert "worker 1 on host2: cannot open data/train.csv" in run(bare, status=2).stderr
    run([*across, "--workers", 1, "--servers", 2, "--", "train", "job.yaml"])  # host2 only serves
    network.hosts[2].sh(f"mount -t tmpfs none {BIN}")
    log = run([*across, "--", "train", "--data", "data/train.csv"], status=2).stderr
    assert "host2 lacks data/train.csv" in log
    assert f"host3 lacks a working {BIN.resolve()}/paramux-worker" in log
    assert "host1 lacks" not in log
    write("hosts", ["host1", "host9"])
    assert "no host host9" in run([*across, "--", "train", *job], status=1).stderr
    assert network.processes() == []


@pytest.mark.parametrize(
    ("flags", "prefix"), [([], "10.77.0."), (["--interface", "fast0"], "10.88.0.")]
)
def test_addresses_follow_the_route_and_strangers_get_nothing(
    network, across, sparse_job, start, serve, flags, prefix
):
    """Each host also has a bridge with the same address, as a container engine leaves."""
    for host in network.hosts:
        host.sh("ip link add box type bridge; ip address add 172.17.0.1/16 dev box")
        host.sh("ip link set box up; ip link del eth0")
    network.switch.sh("ip link del eth0")
    network.add_subnet("eth0", "10.77.0")  # after the bridge, so that this is not the first address
    network.add_subnet("fast0", "10.88.0")
    launcher = start(
        [*across, *flags, "--", "train", *sparse_job, "--epochs", 10**5, "--out", "run"]
    )
    await_step(launcher, 10)
    ours = {
        found for found in network.hosts[1].listening() if int(found.split(":")[-1]) > 9999
    }  # not MPI's
    assert len(ours) == 2
    assert all(found.startswith(f"{prefix}2:") for found in ours)
    in_use = {
        line.split()[2] for line in network.hosts[1].sh("ss -Htn state established").splitlines()
    }
    (address,) = ours - in_use  # CURVE's, as the workers have moved to the port for TLS
    serve()  # makes a key, which is not the job's
    log = run([*network.on, SERVER, "status", address, "--no-encrypt"], status=2).stderr
    assert "broke off the handshake" in log  # even with --no-encrypt, it had to try encryption
    launcher.terminate()
    last_words(launcher, 75)
    assert network.processes() == []


@pytest.mark.optimised_only
def test_a_host_that_is_cut_off_fails_the_attempt_and_the_job_goes_on_later(
    network, across, sparse_job, start
):
    job = [*sparse_job, "--epochs", 4, "--checkpoint-every", 50]
    launcher = start([*across, "--servers", 1, "--", "train", *job, "--timeout", 2, "--out", "run"])
    await_step(launcher, 60)
    network.hosts[2].cut_off(*network.hosts[:2])
    while "restart 1 of 3" not in (line := launcher.stderr.readline()):
        assert line
    network.hosts[2].reconnect()
    assert "resuming at step" in last_words(launcher, 0)
    assert summary()["model_digest"] == digest(*job, out="calm", workers=3)
    wait_for(lambda: not network.processes())


@pytest.mark.parametrize(
    ("blows", "status"),
    [
        ([signal.SIGINT], 75),
        ([signal.SIGUSR1], 75),
        ([signal.SIGINT, signal.SIGTERM], 1),
        ([signal.SIGKILL], -9),
    ],
)
@pytest.mark.optimised_only
def test_nothing_is_left_running(sparse_job, start, blows, status):
    job = ["train", *sparse_job, "--epochs", 10**5, "--out", "run"]
    launcher = start([*LAUNCH, "--workers", 2, "--servers", 1, "--logs", "logs", "--", *job])
    await_step(launcher, 10)
    started = descendants(launcher.pid)
    if status != 75:
        os.kill(launched_pid("worker-1"), signal.SIGSTOP)
    for blow in blows:
        launcher.send_signal(blow)
    last_words(launcher, status)
    assert checkpoints() or status != 75
    if status == -9:
        wait_for(lambda: not any(map(is_running, started)))
    assert not any(map(is_running, started))


@pytest.mark.optimised_only
def test_only_failures_worth_a_retry_are_retried(job, serve):
    log = run([*LAUNCH, "--workers", 2, "--", "train", *job, "--lr", "x"], status=2).stderr
    assert log.count("is not a number") == 1
    assert "restart" not in log
    gone = serve()
    gone.kill()
    job = ["train", *job, "--servers", gone.endpoint, "--timeout", 0.5]
    log = run([*LAUNCH, "--restarts", 1, "--", *job], status=1).stderr
    assert log.count("has not answered") == 2


@pytest.mark.optimised_only
def test_a_dry_run_prints_a_command_that_works(job):
    write("hosts", ["a slots=2 max_slots=4", "b"])
    plan = run([*LAUNCH, "--hostfile", "hosts", "--servers=1", "--dry-run", "--", "train", *job])
    assert "--host a,a,b,a -n 4 " in plan.stdout
    plan = run([*LAUNCH, "--workers", 2, "--dry-run", "--", "train", *job]).stdout
    assert not pathlib.Path("paramux-logs").exists()
    assert digest(*job, workers=2) in run([*LAUNCH[:2], "bash", "-c", plan]).stdout


@pytest.mark.optimised_only
def test_the_job_file_is_read_as_the_worker_reads_it(job, serve):
    serve("--key-file", "key").stop()
    settings = ["out: my run # indented", "replicas: >-", "  2", "key_file: key", "encrypt: yes"]
    write("job.yaml", ["---", *(f"  {line}" for line in settings)])
    log = run([*LAUNCH, "--servers", 2, "--logs", "logs", "--", "train", "job.yaml", *job]).stderr
    assert "2 servers, 2 replicas" in log
    assert "in key; traffic is encrypted" in pathlib.Path("logs/server-1.log").read_text()
    assert summary("my run")["model_digest"] == digest(*job)
    assert not os.path.exists("runs")


@pytest.mark.optimised_only
def test_five_thousand_paths():
    header, *rows = pathlib.Path(clicks("all.csv", 5000)).read_text().splitlines()
    os.mkdir("day")
    paths = [
        write(f"day/a part of the click log {number:04}.csv", [header, row])
        for number, row in enumerate(rows)
    ]
    job = ["--label", "clicked", "--epochs", 1, "--data"]
    run([*LAUNCH, "--servers", 1, "--", "train", "--out", "run", *job, *paths])
    assert summary()["model_digest"] == digest(*job, "all.csv", out="calm")
    shutil.rmtree("day")
    log = run([*LAUNCH, "--", "train", *job, *paths], status=2).stderr
    assert log.count("localhost lacks day/") == 20
    assert log.endswith("  and more\n")


@pytest.mark.optimised_only
def test_a_restart_resumes_the_new_job_and_never_the_run_that_it_overwrites(sparse_job, start):
    digest(*sparse_job, "--epochs", 1, "--seed", 1)
    os.mkdir("bin")
    os.symlink(SERVER, "bin/paramux-server")
    dies_once = '[ "$1" = train ] && mkdir died 2>/dev/null && kill -9 $$'
    os.chmod(write("bin/paramux-worker", ["#!/bin/sh", dies_once, f'exec {WORKER} "$@"']), 0o755)
    job = ["train", *sparse_job, "--epochs", 10**5, "--checkpoint-every", 10, "--out", "run"]
    launch = [*LAUNCH[:2], "PARAMUX_BIN=bin", LAUNCH[-1], "--logs", "logs", "--"]
    launcher = start([*launch, *job, "--overwrite"])

    def await_line(part):
        while part not in (line := launcher.stderr.readline()):
            assert line
            assert "resuming" not in line

    await_line("restart 1 of 3")
    await_line("checkpoint at step 20:")
    os.kill(launched_pid("worker-0"), signal.SIGKILL)
    await_line("resuming at step")
    launcher.terminate()
    last_words(launcher, 75)
    assert "\nseed: 0\n" in pathlib.Path("run/job.yaml").read_text()


@pytest.mark.optimised_only
def test_a_restart_runs_the_job_that_was_started_though_its_file_has_changed(job):
    os.mkdir("bin")
    os.symlink(SERVER, "bin/paramux-server")
    write("clicked", ["model: lr", "out: run"])  # named as a flag's value is, too
    write("next.yaml", ["model: fm", "out: other"])
    dies_once = '[ "$1" = train ] && mv next.yaml clicked 2>/dev/null && kill -9 $$'
    os.chmod(write("bin/paramux-worker", ["#!/bin/sh", dies_once, f'exec {WORKER} "$@"']), 0o755)
    log = run([*LAUNCH[:2], "PARAMUX_BIN=bin", LAUNCH[-1], "--", "train", *job, "clicked"]).stderr
    assert "restart 1 of 3" in log
    assert not os.path.exists("other")
    assert summary()["model_digest"] == digest(*job, "--model", "lr", out="calm")


def test_bad_options_are_refused(job):
    for flags, message in [
        (["--workers", 0], "not a number from 1"),
        (["--servers", "tcp://a:1"], "go after --"),
        (["--wrokers", 2], "unknown option --wrokers"),
        (["--servers", 1, "--", "train", "--servers", "tcp://a:1", *job], "use one or the other"),
        (["--", "train", "--server-ranks", 1, *job], "give the launcher --servers"),
        (["--", "train", "--data", "-"], "cannot read standard input"),
        (["--hostfile", "none"], "cannot read the hostfile"),
        (["--hostfile", write("bad", ["a", "b $(x)"])], "bad:2: expected HOST"),
        (["--hostfile", write("empty", ["# none"])], "names no host"),
    ]:
        rest = ["--", "train", *job] * ("--" not in flags)
        assert message in run([*LAUNCH, *flags, *rest], status=2).stderr
    piped = run([*LAUNCH, "--", "train", "/dev/stdin"], status=2, input="data: train.csv")
    assert "the job file /dev/stdin is not a regular file" in piped.stderr
    assert 'none that fits "none0"' in refusal("train", *job, "--interface", "none0")


@pytest.mark.optimised_only
def test_a_signal_during_start_up_is_not_lost(sparse_job, start):
    for delay in range(8):
        launcher = start([*LAUNCH, "--", "train", *sparse_job, "--epochs", 10**5])
        assert "logs in" in launcher.stderr.readline()
        time.sleep(delay / 25)
        launcher.send_signal(signal.SIGUSR1)
        last_words(launcher, 75)
