"""A writer that is killed leaves the old file, and no part of the new one."""

import fcntl
import os
import pathlib
import resource
import signal

import pytest
from harness import can_trace, command, contents, run, train, write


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


@pytest.mark.optimised_only
def test_an_export_never_leaves_the_old_model_beside_the_new_data():
    if not can_trace():
        pytest.skip("strace is missing, or may not trace")
    data = write("train.svm", [f"{i % 2} {i}:1" for i in range(9000)])
    for seed, name in enumerate(["old", "new"]):
        train(
            "--model", "fm", "--dim", 256, "--epochs", 1, "--seed", seed, "--data", data, out=name
        )
    pathlib.Path("to").mkdir()
    export = command("export", "--to", "to/m.onnx", "--from")
    run([*export, "new"])
    new = contents("to")
    for fault, status in [("/^rename:signal=KILL", -signal.SIGKILL), ("linkat:error=ENOSPC", 1)]:
        run([*export, "old"])
        old = contents("to")
        assert len(old) == 2
        run(
            ["strace", "-o", "calls", "-e", f"inject={fault}:when=2", *export, "new"], status=status
        )
        left = {path: path.read_bytes() for path in old if path.exists()}
        assert left in (old, new) or not os.path.exists("to/m.onnx")
