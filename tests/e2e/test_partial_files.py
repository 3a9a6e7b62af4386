"""A writer that is killed leaves the old file, and no part of the new one."""

import fcntl
import os
import pathlib
import resource
import signal

import pytest
from harness import command, contents, run, train, write


def die_at_20_kb():
    """The kernel kills a process with SIGXFSZ in the write that passes this size."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors", "rows.npz"])
def test_a_killed_export_leaves_no_partial_file(job, name):
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("this file system has no files without a name")
    train(*job, "--epochs", 1)
    pathlib.Path("to").mkdir()
    write(f"to/{name}", ["the old one"])
    before = contents("to")
    # Each array of these rows is below the limit, and all together are above it.
    few = write("few.csv", pathlib.Path("train.csv").read_text().splitlines()[:600])
    verb = ["encode", "--data", few] if name.endswith("npz") else ["export"]
    words = command(*verb, "--from", "run", "--to", f"to/{name}")
    run(words, status=-signal.SIGXFSZ, preexec_fn=die_at_20_kb)
    assert contents("to") == before


def test_the_next_export_removes_what_dead_writers_left(job):
    train(*job, "--epochs", 1)
    pathlib.Path("to").mkdir()
    kept = ["m.onnx.partial-7", "m.onnx.partial-notes", "other.onnx.partial"]
    for name in ["m.onnx.partial", "m.onnx.partial-123", *kept]:
        write(f"to/{name}", ["half"])
    with open("to/m.onnx.partial-7", "a") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        run(command("export", "--from", "run", "--to", "to/m.onnx"))
    assert sorted(os.listdir("to")) == ["m.onnx", *kept]
