"""The same job gives the same model, however it is run."""

import gzip
import pathlib
import subprocess

import pytest
from harness import MPIRUN, WORKER, clicks, command, digest, predict, run, train, write


@pytest.fixture
def tiled(job):
    """A job whose products are large enough to be cut into tiles."""
    return [*job, "--hidden", "200,64", "--batch-size", 700, "--epochs", 3]


@pytest.mark.threaded
@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_reruns_threads_and_servers(tiled, serve, optimizer):
    job = [*tiled, "--optimizer", optimizer, "--eval", "train.csv"]
    expected = digest(*job, "--threads", 1)
    assert digest(*job, "--threads", 1) == expected
    assert digest(*job, "--threads", 4) == expected
    servers = [serve("--threads", threads).endpoint for threads in (1, 4, 3)]
    assert digest(*job, "--servers", servers[0]) == expected
    assert digest(*job, "--servers", ",".join(servers), "--threads", 4) == expected
    assert digest(*job, "--seed", 1) != expected


@pytest.mark.parametrize("workers", [1, 3])
def test_every_way_of_starting_under_mpirun(tiled, serve, workers):
    expected = digest(*tiled, workers=workers)
    assert digest(*tiled, "--threads", 4, "--encrypt", workers=workers) == expected
    assert digest(*tiled, workers=workers, servers=1) == expected
    assert digest(*tiled, workers=workers, servers=3) == expected
    assert digest(*tiled, "--servers", serve().endpoint, workers=workers) == expected
    assert (digest(*tiled) == expected) == (workers == 1)


def test_workers_on_other_hosts(job):
    """Inside a network namespace, the ranks take two loopback addresses as their host names."""
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("there is no right to make a network namespace")
    as_host = [
        "unshare",
        "--uts",
        "sh",
        "-c",
        'hostname 127.0.0.$((2 + OMPI_COMM_WORLD_RANK / 2)) && exec "$@"',
        "-",
    ]
    done = run([*isolated, *MPIRUN, "-n", 3, *as_host, WORKER, "train", *job])
    assert digest(*job, workers=3) in done.stdout


def test_reports_evaluation_and_the_kernels_build(tiled, monkeypatch):
    expected = digest(*tiled)
    assert digest(*tiled, "--loop-steps", 1) == expected
    assert digest(*tiled, "--loop-steps", 2, "--eval", clicks("new.csv", 500, seed=2)) == expected
    monkeypatch.setenv("PARAMUX_PORTABLE", "1")
    assert digest(*tiled) == expected


def test_the_job_file_reruns_the_job_from_anywhere(job, monkeypatch):
    expected = digest(*job, "--lr", 0.0123, "--no-shuffle", "--ignore", "device")
    pathlib.Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert digest("../run/job.yaml") == expected
    assert digest("../run/job.yaml", "--shuffle") != expected


def test_files_compression_and_pipes(job):
    expected = train(*job)["model_digest"]
    text = pathlib.Path("train.csv").read_text()
    header, *rows = text.splitlines()
    pathlib.Path("b.gz").write_bytes(gzip.compress("\n".join([header, *rows[700:2000]]).encode()))
    parts = [write("a", [header, *rows[:700]]), write("empty", []), "b.gz", write("c", rows[2000:])]
    assert digest("--data", *parts, *job[2:]) == expected
    assert digest("--data", *parts, *job[2:], workers=3) == digest(*job, workers=3)
    assert expected in run(command("train", "--data", "-", *job[2:]), input=text).stdout


@pytest.mark.parametrize("model", ["lr", "deepfm"])
def test_full_batches_agree_on_any_number_of_workers(job, model):
    job += [
        "--model",
        model,
        "--batch-size",
        3000,
        "--epochs",
        20,
        "--optimizer",
        "momentum",
        "--lr",
        0.3,
    ]
    found = []
    for workers in (1, 2, 3):
        train(*job, workers=workers)
        found.append([float(line) for line in predict("train.csv")])
    assert max(found[0]) - min(found[0]) > 0.1
    assert found[1] == pytest.approx(found[0], abs=1e-6)
    assert found[2] == pytest.approx(found[0], abs=1e-6)
