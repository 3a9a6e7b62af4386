"""A real Slurm of one node, on a host in namespaces of its own. It needs root, and Debian's
slurmctld, slurmd, slurm-client and munge."""

import os
import pathlib
import shutil
import subprocess

import pytest
from harness import BIN, ROOT, checkpoints, digest, run, summary, wait_for, write


@pytest.fixture
def slurm(network, start, monkeypatch):
    """Runs a Slurm command."""
    if not shutil.which("slurmctld"):
        pytest.skip("Slurm is not installed")
    monkeypatch.setattr("harness.LIMIT", 400)
    host, here = network.hosts[0], os.getcwd()
    write("etc-hosts", ["127.0.0.1 localhost", f"{host.address} {host.name}"])
    host.sh("mount --bind etc-hosts /etc/hosts; mount -t tmpfs -o mode=755 none /run")
    host.sh("mkdir /run/munge state spool; mungekey --create --keyfile /run/munge/key")
    settings = f"""ClusterName=test SlurmctldHost={host.name} SlurmUser=root
        StateSaveLocation={here}/state SlurmdSpoolDir={here}/spool SlurmctldLogFile={here}/ctld.log
        SlurmdLogFile={here}/d.log ProctrackType=proctrack/linuxproc TaskPlugin=task/none
        SlurmdParameters=config_overrides ReturnToService=2 AuthInfo=cred_expire=5"""
    node = [f"NodeName={host.name} CPUs=2", f"PartitionName=all Nodes={host.name} Default=YES"]
    write("slurm.conf", [*settings.split(), *node])
    on = [*host.on, f"SLURM_CONF={here}/slurm.conf", f"PARAMUX_BIN={BIN}"]
    on += [f"PARAMUX_LAUNCH={ROOT}/scripts/launch.sh"]
    files = [f"--{name}-file=/run/munge/{name}" for name in ("key", "pid", "log", "seed")]
    start([*on, "munged", "--foreground", "--force", *files])
    wait_for(lambda: subprocess.run([*on, "munge", "-n"], capture_output=True).returncode == 0)
    for daemon in ("slurmctld", "slurmd"):
        start([*on, "sh", "-c", f"exec {daemon} -D 2>{daemon}.out"])
    wait_for(lambda: b"idle" in subprocess.run([*on, "sinfo"], capture_output=True).stdout)
    return lambda *words: run([*on, *words]).stdout


def test_a_job_saves_before_its_time_limit_is_requeued_and_finishes(slurm, sparse_job):
    job = [*sparse_job, "--epochs", 400]
    limits = ["--time", "2:00", "--signal", "B:USR1@115", "--exclusive", "--output", "out"]
    launch = [
        "--workers",
        2,
        "--servers",
        1,
        "--",
        "train",
        *job,
        "--loop-steps",
        100,
        "--out",
        "run",
    ]
    number = slurm("sbatch", "--parsable", *limits, ROOT / "scripts/job.sbatch", *launch).strip()
    wait_for(lambda: checkpoints() or "COMPLETED" in slurm("scontrol", "show", "job", number))
    wait_for(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", number))
    slurm("scontrol", "update", f"job={number}", "TimeLimit=30:00")
    wait_for(lambda: not slurm("squeue", "--noheader"))
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", number)
    log = pathlib.Path("out").read_text()
    assert "out of time: requeueing" in log
    assert "resuming at step" in log
    assert summary()["model_digest"] == digest(*job, "--loop-steps", 100, out="calm", workers=2)
