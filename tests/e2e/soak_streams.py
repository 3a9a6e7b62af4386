"""Streams that are killed often, that run for long, and that come from Kafka."""

import os
import pathlib
import re
import shutil
import subprocess
import time

import pytest
from harness import descendants, run, summary
from streams import (
    HEADER,
    SMALL,
    await_checkpoint,
    digest_at_end,
    end,
    events,
    follow,
    kill_at_random,
    kill_hard,
    move_in,
    replay,
    saved_place,
    text,
)


@pytest.mark.parametrize("where", [{}, {"workers": 2, "servers": 1}], ids=["alone", "mpirun"])
def test_fifty_kills_end_with_the_digest_of_a_calm_replay(start, where):
    rows = events(200_000, ids=10**6)
    args = [*SMALL, "--max-rows", 8192, "--ttl", 500, "--min-count", 2]
    found, saved = kill_at_random(start, rows, args, 50, **where)
    print(f"\n50 kills at {len(set(saved))} places; digest {found}")
    assert found == replay(rows, *args, **where)["model_digest"]
    assert summary()["rows_trained"] == len(rows)
    assert len(set(saved)) >= 20


def resident_mb(pids):
    pages = sum(int(pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def disk_mb(folder):
    """Files may go while du counts them."""
    counted = subprocess.run(["du", "-sb", folder], capture_output=True, text=True)
    return int(counted.stdout.split()[0]) / 1e6


@pytest.mark.parametrize(("inlet", "workers"), [("in", 0), ("-", 0), ("in", 2), ("-", 2)])
def test_memory_and_disk_stay_flat_while_every_id_is_new(start, inlet, workers):
    n_parts, part_rows = 200, 25_600
    os.mkdir("in")
    args = ["--dim", 4, "--hidden", 8, "--max-rows", 200_000, "--ttl", 1000]
    process = start(
        follow(*args, "--checkpoint-every", 100, data=inlet, workers=workers), subprocess.PIPE
    )
    part = text([row.replace(",i", ",i@-") for row in events(part_rows, ids=10**9)])
    readings = []
    for number in range(n_parts):
        if inlet == "-":
            process.stdin.write(part.replace("@", str(number)))
            process.stdin.flush()
        else:
            move_in(f"{number:04}", part.replace("@", str(number)))
        while f"checkpoint at step {(number + 1) * 100}:" not in (
            line := process.stderr.readline()
        ):
            assert line
        pathlib.Path(f"in/{number:04}").unlink(missing_ok=True)
        pids = [process.pid, *descendants(process.pid)]
        n_open = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
        readings.append((resident_mb(pids), disk_mb("run"), n_open))
    end()
    digest_at_end(process)
    quarter = n_parts // 4
    early, late = (
        [max(kind) for kind in zip(*readings[first : first + quarter], strict=True)]
        for first in (quarter, 3 * quarter)
    )
    print(f"\n{n_parts * part_rows} rows; MB of memory, MB of disk, open files: {early} -> {late}")
    assert all(after <= 1.05 * before for before, after in zip(early, late, strict=True))


@pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")
def test_kafka_counts_each_message_once_across_a_crash(start):
    mock = ["-X", "test.mock.num.brokers=1", "-b", "127.0.0.1:1", "-t", "unused"]
    broker = start(["kcat", "-P", *mock], subprocess.PIPE)
    while not (found := re.search(r"replaced with (127\S+)", line := broker.stderr.readline())):
        assert line
    topic = ["-b", found[1], "-t", "clicks", "-p", "0"]
    rows = events(3000)

    def consume(*more):
        kcat = " ".join(["kcat", "-C", *topic, "-o", str(saved_place()[0]), "-u", "-q", *more])
        job = " ".join(follow(*SMALL, "--checkpoint-every", "1s", "--resume", data="-"))
        return start(["sh", "-c", f"{{ echo {HEADER}; exec {kcat}; }} | {job}"])

    run(["kcat", "-P", *topic], input=text(rows[:1000], header=None))
    process = consume()
    await_checkpoint(process, 1000 // 32)
    run(["kcat", "-P", *topic], input=text(rows[1000:2000], header=None))
    sent = time.monotonic()
    await_checkpoint(process, 2000 // 32)
    print(f"\nfrom Kafka to a checkpoint in {time.monotonic() - sent:.2f} s")
    run(["kcat", "-P", *topic], input=text(rows[2000:], header=None))
    kill_hard(process)
    assert digest_at_end(consume("-e")) == replay(rows, *SMALL)["model_digest"]
