"""A real Slurm, on hosts in namespaces of their own. It needs root, and the packages that
scripts/check-systems.sh --slurm installs in a system apart."""

import contextlib
import os
import pathlib
import re
import shlex
import shutil
import signal
import subprocess
import time

import pytest
from harness import (
    BIN,
    ROOT,
    WORKER,
    checkpoints,
    digest,
    launched_pid,
    long_tail,
    loops,
    run,
    steps_done,
    summary,
    wait_for,
    write,
)
from hosts import Network

SBATCH = ROOT / "scripts/job.sbatch"


class Slurm:
    """A controller on the first host, and a node on each. Jobs get cores, not nodes, and are bound
    to them, as on most clusters."""

    def __init__(self, network, start, tracking):
        self.network, here = network, os.getcwd()
        names = f"host[1-{len(network.hosts)}]"
        shape = re.search(r"CPUs=.*ThreadsPerCore=\d+", run(["slurmd", "-C"]).stdout)[0]
        # The hosts share /tmp, where PMIx would make a folder of one name for each.
        settings = f"""ClusterName=test SlurmctldHost=host1 SlurmUser=root
            StateSaveLocation={here}/state SlurmdSpoolDir=/run/spool SlurmctldLogFile={here}/ctld
            SlurmdLogFile={here}/%n.log ProctrackType=proctrack/{tracking} TaskPlugin=task/affinity
            SelectType=select/cons_tres SelectTypeParameters=CR_CPU MpiDefault=none
            ReturnToService=2 AuthInfo=cred_expire=5 KillWait=150 TmpFS=/run"""
        nodes = [f"NodeName={names} {shape}", f"PartitionName=all Nodes={names} Default=YES"]
        write("slurm.conf", [*settings.split(), *nodes])
        if int(re.search(r"\d+", run(["slurmd", "-V"]).stdout)[0]) >= 24:
            write("cgroup.conf", ["CgroupPlugin=disabled"])
        write(
            "etc-hosts", ["127.0.0.1 localhost", *(f"{h.address} {h.name}" for h in network.hosts)]
        )
        os.mkdir("state")
        os.mkdir("bin")
        os.symlink(ROOT / "scripts/launch.sh", "bin/paramux-launch")
        run(["mungekey", "--create", "--keyfile", f"{here}/munge.key"])
        variables = [f"SLURM_CONF={here}/slurm.conf", f"PARAMUX_BIN={BIN}"]
        variables += [f"PATH={here}/bin:{os.environ['PATH']}"]
        self.on = [*network.hosts[0].on, *variables]
        for host in network.hosts:
            on = [*host.on, *variables]
            host.sh("mount --bind etc-hosts /etc/hosts; mount -t tmpfs -o mode=755 none /run")
            host.sh("mkdir /run/munge /run/spool; cp -p munge.key /run/munge/key")
            files = [f"--{name}-file=/run/munge/{name}" for name in ("key", "pid", "log", "seed")]
            start([*on, "munged", "--foreground", "--force", *files])
            wait_for(lambda on=on: subprocess.run([*on, "munge", "-n"], capture_output=True).stdout)
            for daemon in ["slurmctld"] * (host is network.hosts[0]) + ["slurmd"]:
                start([*on, "sh", "-c", f"exec {daemon} -D 2>{daemon}-{host.name}.out"])
        idle = [*self.on, "sinfo", "--noheader", "--format", "%t %D"]
        ready = f"idle {len(network.hosts)}\n".encode()
        wait_for(lambda: subprocess.run(idle, capture_output=True).stdout == ready)

    def __call__(self, *words, status=0):
        return run([*self.on, *words], status=status)

    def submit(self, *words):
        self.number = self("sbatch", "--parsable", *words).stdout.strip()

    def state(self):
        return re.search(r"JobState=(\w+)", self("scontrol", "show", "job", self.number).stdout)[1]

    def log(self):
        return pathlib.Path(f"slurm-{self.number}.out").read_text()

    def await_step(self, step):
        wait_for(lambda: steps_done() >= step or self.state() not in ("PENDING", "RUNNING"))
        assert self.state() == "RUNNING", self.log()

    def await_end(self, state):
        """Returns the job's output, once none of its processes is left."""
        wait_for(lambda: not self("squeue", "--noheader").stdout)
        assert self.state() == state, self.log()
        wait_for(lambda: not any(map(is_of_a_job, self.network.processes())))
        return self.log()


def is_of_a_job(pid):
    with contextlib.suppress(OSError):
        return b"SLURM_JOB_ID=" in pathlib.Path(f"/proc/{pid}/environ").read_bytes()


@pytest.fixture
def cluster(start, monkeypatch):
    if not shutil.which("slurmctld"):
        pytest.skip("Slurm is not installed")
    monkeypatch.setattr("harness.LIMIT", 200)
    with contextlib.ExitStack() as stack:
        yield lambda n_nodes=2, tracking="linuxproc": Slurm(
            stack.enter_context(Network(n_nodes)), start, tracking
        )


def test_the_documented_line_word_for_word_gets_every_core(cluster, sparse_job):
    line = re.search(r"^sbatch .*", (ROOT / "docs/cluster.md").read_text(), re.M)[0]
    n_nodes = int(re.search(r"--nodes (\d+)", line)[1])
    slurm = cluster(n_nodes)
    os.symlink(ROOT / "scripts", "scripts")
    write("job.yaml", ["data: tail.csv", "dim: 4", "hidden: 8", "batch_size: 40", "epochs: 3"])
    slurm.submit(*shlex.split(line)[1:])
    wait_for(lambda: loops() or slurm.state() == "FAILED")
    (logs,) = pathlib.Path("paramux-logs").iterdir()
    for name in [f"worker-{n}" for n in range(n_nodes)] + ["server-0", "server-1"]:
        pid, host = launched_pid(name, logs), slurm.network.hosts[int(name[-1])]
        assert os.sched_getaffinity(pid) == os.sched_getaffinity(0)
        assert os.path.samefile(f"/proc/{pid}/ns/net", f"/proc/{host.holder.pid}/ns/net")
        assert f"started on {host.name} " in (logs / f"{name}.log").read_text()
    assert "warning:" not in slurm.await_end("COMPLETED")
    assert summary()["model_digest"] == digest("job.yaml", out="calm", workers=n_nodes)


def test_a_job_can_share_nodes_and_is_warned_of_one_core(cluster, job):
    slurm = cluster()
    slurm.submit(
        "--nodes", 2, "--exclusive=oversubscribe", SBATCH, "--", "train", *job, "--out", "run"
    )
    assert "warning: Slurm gave the job one core" in slurm.await_end("COMPLETED")


def test_a_job_saves_before_its_time_limit_is_requeued_and_finishes(cluster, sparse_job):
    at = sparse_job.index("--epochs")  # the flag would override the job file
    slurm, job = cluster(), [*sparse_job[:at], *sparse_job[at + 2 :], "--loop-steps", 100]
    limits = ["--nodes", 2, "--time", "2:00", "--signal", "B:USR1@115"]
    write("job.yaml", ["epochs: 100000"])
    slurm.submit(*limits, SBATCH, "--servers", 1, "--", "train", "job.yaml", *job, "--out", "run")
    slurm.await_step(100)
    wait_for(lambda: slurm.state() in ("PENDING", "COMPLETED", "FAILED", "TIMEOUT"))
    assert slurm.state() == "PENDING", slurm.log()
    write("job.yaml", [f"epochs: {loops()[-1]['epoch'] + 1}"])
    slurm("scontrol", "update", f"job={slurm.number}", "TimeLimit=30:00")
    log = slurm.await_end("COMPLETED")
    assert "out of time: requeueing" in log
    assert "resuming at step" in log
    assert summary()["model_digest"] == digest("job.yaml", *job, out="calm", workers=2)


def test_replicas_on_two_nodes_outlive_a_server(cluster, sparse_job):
    slurm, job = cluster(), [*sparse_job, "--epochs", 10]
    launch = ["--servers", 2, "--logs", "logs", "--", "train", *job, "--replicas", 2]
    slurm.submit("--nodes", 2, SBATCH, *launch, "--out", "run")
    slurm.await_step(10)
    os.kill(launched_pid("server-1"), signal.SIGKILL)
    log = slurm.await_end("COMPLETED")
    assert "starting server 1 again on host2" in log
    assert "; restart " not in log
    assert summary()["model_digest"] == digest(*job, out="calm", workers=2)


# linuxproc signals every process of a job. pgid signals the batch script's group and each step's
# tasks, which is nearest to cgroup, the one that cannot be had here.
@pytest.mark.parametrize("tracking", ["linuxproc", "pgid"])
@pytest.mark.parametrize(
    ("n_nodes", "replicas", "flags"),
    [(1, 1, []), (2, 1, []), (2, 2, []), (2, 2, ["--batch", "--signal", "TERM"])],
)
def test_scancel_saves(cluster, tracking, n_nodes, replicas, flags):
    slurm = cluster(n_nodes, tracking)
    slow = ["--data", long_tail("long.csv", 2000), "--batch-size", 2, "--loop-steps", 10**6]
    job = ["train", *slow, "--dim", 4, "--epochs", 10**5, "--replicas", replicas, "--out", "run"]
    launch = ["--workers", 2, "--servers", 2, "--logs", "logs"]
    slurm.submit("--nodes", n_nodes, SBATCH, *launch, "--", *job)
    slurm.await_step(10)
    worker = launched_pid("worker-0")
    slurm("scancel", *flags, slurm.number)
    # The save must not slip in during the two seconds that a signalled mpirun leaves its ranks.
    # Slurm sends a SIGCONT of its own, so one SIGSTOP would not do.
    with contextlib.suppress(ProcessLookupError):
        for _ in range(80):
            os.kill(worker, signal.SIGSTOP)
            time.sleep(0.05)
        os.kill(worker, signal.SIGCONT)
    log = slurm.await_end("FAILED" if flags else "CANCELLED")
    assert 'unless "stopped at step" follows' in log
    assert f"stopped at step {steps_done()} of" in log
    assert [path.name for path in checkpoints()] == [f"step-{steps_done():012}"]


def test_srun_joins_its_tasks_or_refuses(cluster, job):
    slurm, train = cluster(), [WORKER, "train", *job, "--overwrite", "--out"]
    log = slurm("srun", "--nodes", 2, "-n", 2, *train, "run", status=2).stderr
    assert "srun started 2 processes, but MPI cannot join them" in log
    assert not os.path.exists("run")
    slurm("srun", "--nodes", 2, "-n", 3, "--mpi=pmix", *train, "run", "--server-ranks", 1)
    assert summary()["model_digest"] == digest(*job, out="calm", workers=2)

    alone, line = digest(*job, out="calm"), shlex.join(map(str, train))
    slurm("srun", "-n", 1, *train, "one")
    slurm("srun", "-n", 2, "sh", "-c", f"PARAMUX_ALONE=1 {line} task$SLURM_PROCID")
    slurm.submit("-n", 2, "--wrap", f"{line} batch")
    slurm.await_end("COMPLETED")
    assert {summary(out)["model_digest"] for out in ["one", "task0", "task1", "batch"]} == {alone}


def test_the_mpiexec_of_mpich_is_refused(job):
    if not shutil.which("mpiexec.hydra"):
        pytest.skip("MPICH is not installed")
    train = [WORKER, "train", *job, "--out", "run"]
    log = run(["mpiexec.hydra", "-n", 2, *train], status=2).stderr
    assert "another MPI's launcher started 2 processes" in log
    run(["mpiexec.hydra", "-n", 1, BIN / "paramux-server", ":", "-n", 1, *train], status=2)
    assert not os.path.exists("run")
    run(["mpiexec.hydra", "-n", 1, *train])
    assert summary()["model_digest"] == digest(*job, out="calm")
