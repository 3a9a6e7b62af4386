"""Packed files are read whole or refused, and so is data that changes under a job."""

import gzip
import os
import pathlib
import signal
import subprocess

import pytest
from harness import (
    await_step,
    command,
    digest,
    last_words,
    long_tail,
    refusal,
    run,
    steps_done,
)

JOB = ["--model", "lr", "--epochs", 1]


def halves():
    lines = pathlib.Path(long_tail("plain.csv", 9000)).read_bytes().splitlines(keepends=True)
    return gzip.compress(b"".join(lines[:4000])), gzip.compress(b"".join(lines[4000:]))


def test_gzip_members_and_padding_are_read_whole():
    first, second = halves()
    pathlib.Path("a.gz").write_bytes(first + gzip.compress(b"") + second + bytes(70000))
    assert digest("--data", "a.gz", *JOB) == digest("--data", "plain.csv", *JOB)


@pytest.mark.parametrize("piped", [False, True])
def test_a_damaged_later_gzip_member_is_refused(piped):
    first, second = halves()
    for tail in (
        b"X" + second[1:],
        bytes(600) + second[600:],
        second[:1],
        second[:-1],
        b"0,a,b,1\n",
    ):
        pathlib.Path("a.gz").write_bytes(first + tail)
        with subprocess.Popen(["cat", "a.gz"], stdout=subprocess.PIPE) as cat:
            words = command("train", "--data", "-" if piped else "a.gz", *JOB)
            assert "the gzip data is" in run(words, status=2, stdin=cat.stdout).stderr


@pytest.mark.parametrize("window", [28, 31])
def test_zstd_with_a_long_window_is_read(window):
    plain = pathlib.Path(long_tail("plain.csv", 500)).read_bytes()
    packed = subprocess.run(
        ["zstd", f"--long={window}"], input=plain, capture_output=True, check=True
    )
    pathlib.Path("a.zst").write_bytes(packed.stdout)
    assert digest("--data", "a.zst", *JOB) == digest("--data", "plain.csv", *JOB)


def test_zstd_that_needs_a_dictionary_is_not_called_damaged():
    pathlib.Path("a.zst").write_bytes(b"\x28\xb5\x2f\xfd\x21\x07\x01\x09\0\0x")
    assert "needs a dictionary" in refusal("train", "--data", "a.zst")


def test_the_spool_is_not_in_the_folder_that_systems_keep_in_memory(start, monkeypatch):
    if not os.access("/var/tmp", os.W_OK):
        pytest.skip("/var/tmp cannot be written")
    monkeypatch.delenv("TMPDIR", raising=False)
    pathlib.Path("a.gz").write_bytes(b"".join(halves()))
    job = start(command("train", "--data", "a.gz", "--epochs", 10**6, "--out", "run"))
    await_step(job, 1)
    opened = [os.path.realpath(path) for path in pathlib.Path(f"/proc/{job.pid}/fd").iterdir()]
    assert [path for path in opened if path.startswith("/var/tmp/paramux-")]


def endless(start, workers):
    """A job that is past its first step. It reads its file again for every two steps."""
    flags = ["--data", long_tail("a.csv", 3000), "--model", "lr", "--batch-size", 1500]
    job = start(command("train", *flags, "--epochs", 10**6, "--out", "run", workers=workers))
    await_step(job, 1)
    return job


def flip_a_label(path):
    content, times = path.read_bytes(), path.stat()
    with path.open("r+b") as file:
        file.seek(content.rindex(b"\n0,") + 1)
        file.write(b"1")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize("workers", [0, 2])
def test_data_that_is_rewritten_in_place_stops_the_job(start, workers):
    job = endless(start, workers)
    flip_a_label(pathlib.Path("a.csv"))
    assert "a.csv changed while it was being read" in last_words(job)


@pytest.mark.parametrize("workers", [0, 2])
def test_data_that_grows_or_is_replaced_by_a_rename_does_not(start, workers):
    job = endless(start, workers)
    with open("a.csv", "a") as file:
        file.write("1,a1,b1,1\n")
    os.replace(long_tail("new.csv", 100), "a.csv")
    await_step(job, steps_done() + 20)
    job.send_signal(signal.SIGUSR1)
    last_words(job, 75)
