"""Starts the programs of a benchmark, and readies and watches their memory. Importing it puts the
end-to-end tests' helpers on the path."""

import contextlib
import mmap
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile
import time

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))

LIMIT_SECONDS = 600
WARM_BYTES = 2 << 30  # more than a side takes anew while its clock runs


def start(words, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([str(word) for word in words], text=True, **pipes | options)


def warm_memory():
    """Touches memory and frees it. A virtual machine's host may take back pages that lie free, and
    the first touch of one is then many times slower, so a side would depend on the one before."""
    free_bytes = os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE
    n_pages = min(WARM_BYTES, free_bytes // 2) // mmap.PAGESIZE
    with mmap.mmap(-1, n_pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as block:
        with contextlib.suppress(OSError):  # a kernel without huge pages only takes longer
            block.madvise(mmap.MADV_HUGEPAGE)
        block[:: mmap.PAGESIZE] = bytes(n_pages)


def peaks(pid):
    """The most bytes that a process, and each of its descendants, has occupied so far."""
    found, folder = {}, pathlib.Path(f"/proc/{pid}")
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if peak := re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text()):
            found[pid] = int(peak[1]) * 1024
        for child in (folder / f"task/{pid}/children").read_text().split():
            found |= peaks(int(child))
    return found


def watch(words, environment=None, **streams):
    """Runs a command. Returns what it printed, and the sum of its processes' peak memory."""
    seen, deadline = {}, time.monotonic() + LIMIT_SECONDS
    with tempfile.TemporaryFile("w+") as log:
        env = os.environ | (environment or {})
        process = start(words, stderr=log, env=env, start_new_session=True, **streams)
        try:
            while process.poll() is None and time.monotonic() < deadline:
                seen |= peaks(process.pid)
                time.sleep(0.05)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
        if process.wait():
            log.seek(0)
            raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{log.read()[-3000:]}")
    return process.communicate()[0], sum(seen.values())
