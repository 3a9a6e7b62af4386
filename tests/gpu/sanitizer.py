"""The operator tests and short jobs under NVIDIA's compute-sanitizer."""

import functools
import os
import pathlib
import shutil

from correctness import operators, short_job
from harness import command
from outcome import Skipped
from processes import watch


def job(model, device, launcher):
    watch([*launcher, *command("train", *short_job(model, device, epochs=1), "--out", "run")])


def sanitized(device, tool, work):
    """Calls work(device, the words that start a program under the tool)."""
    if device != "cuda":
        raise Skipped("compute-sanitizer needs a GPU")
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    program = shutil.which("compute-sanitizer") or shutil.which(f"{toolkit}/bin/compute-sanitizer")
    if not program:
        raise Skipped(f"compute-sanitizer is neither on the PATH nor in {toolkit}/bin")
    log = pathlib.Path("sanitizer.log")
    log.touch()
    # Each operator test is a process of its own. The tool fails if none of them uses CUDA.
    flags = ["--tool", tool, "--target-processes", "all", "--require-cuda-init", "yes"]
    flags += ["--error-exitcode", 1, "--print-limit", 10, "--log-file", log]
    try:
        work(device, [program, *flags])
    except RuntimeError as error:
        if "Device not supported" in log.read_text():
            raise Skipped("compute-sanitizer says that it does not support this device") from None
        raise RuntimeError(f"{error}\n{log.read_text()[:3000]}") from None
    assert "ERROR SUMMARY: 0 errors" in log.read_text(), log.read_text()[:3000]
    return "no errors"


def checks(device):
    """The three models have between them the operators of all the built-in ones."""
    works = {("memcheck", "operators"): operators}
    for tool in ("memcheck", "initcheck"):
        works |= {(tool, it): functools.partial(job, it) for it in ("deepfm", "dcn", "dlrm")}
    return {
        f"compute-sanitizer {tool}, {name}": functools.partial(sanitized, device, tool, work)
        for (tool, name), work in works.items()
    }
