"""Feeds a job with --follow, through a folder or a pipe."""

import contextlib
import os
import pathlib
import random
import re
import signal
import subprocess
import time

from harness import (
    LIMIT,
    checkpoints,
    command,
    descendants,
    is_running,
    run,
    summary,
    train,
    wait_for,
)

HEADER = "label,user,item,price"
SMALL = ["--dim", 4, "--hidden", 8, "--batch-size", 32, "--sample-rows", 300]


def events(count, seed=1, ids=5000):
    dice = random.Random(seed)
    pairs = [(dice.randrange(20), dice.randrange(ids)) for _ in range(count)]
    return [f"{int(dice.random() < 0.1 + a / 25)},u{a},i{b},{b % 89}.5" for a, b in pairs]


def text(rows, header=HEADER):
    return "".join(f"{line}\n" for line in [header] * bool(header) + rows)


def cut(rows, most, seed=1):
    """Into runs of from 1 to `most` rows."""
    dice, parts, at = random.Random(seed), [], 0
    while at < len(rows):
        parts.append(rows[at : (at := at + dice.randint(1, most))])
    return parts


def move_in(name, content, folder="in"):
    path = pathlib.Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.tmp")
    unfinished.write_bytes(content if isinstance(content, bytes) else content.encode())
    unfinished.rename(path)


def end(folder="in"):
    pathlib.Path(folder, "_END").touch()


def follow(*args, data="in", out="run", **where):
    return command("train", "--follow", "--data", data, *args, "--out", out, **where)


def replay(rows, *args, out="calm", header=HEADER, **where):
    """The summary of a job that finds all rows in one file."""
    move_in("all", text(rows, header), f"{out}-in")
    end(f"{out}-in")
    return train("--follow", "--data", f"{out}-in", *args, out=out, **where)


def piped(content, *args, out="run", status=0, **where):
    return run(follow(*args, data="-", out=out, **where), status=status, input=content)


def saved_steps(out="run"):
    return max((int(path.name[5:]) for path in checkpoints(out)), default=0)


def await_checkpoint(process, step, out="run"):
    wait_for(lambda: saved_steps(out) >= step or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()


def saved_place(out="run"):
    """The rows and the file that the newest checkpoint has reached, as a user would find them."""
    shown = subprocess.run(command("inspect", out), capture_output=True, text=True).stdout
    found = re.findall(r"after (\d+) rows of the stream(?:, up to .* of (.*))?", shown)
    return (int(found[-1][0]), found[-1][1]) if found else (0, "")


def digest_at_end(process, out="run"):
    log = process.communicate(timeout=LIMIT)[1]
    assert process.returncode == 0, log
    assert "Sanitizer" not in log, log
    return summary(out)["model_digest"]


def kill_hard(process):
    """With all ranks, which would otherwise go on for a moment."""
    ranks = descendants(process.pid)
    process.kill()
    for pid in ranks:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL, process.stderr.read()
    wait_for(lambda: not any(map(is_running, ranks)))


def kill_at_random(start, rows, args, n_kills, **where):
    """Moves the rows in bit by bit, kills the job while they come, and deletes the files that it is
    through with. Returns the digest, and the rows that were saved after each kill."""
    dice, saved = random.Random(n_kills), []
    parts = list(enumerate(cut(rows, len(rows) // n_kills // 2)))
    job = follow(*args, "--checkpoint-every", "0.01s", "--resume", **where)
    pathlib.Path("in").mkdir()
    for attempt in range(n_kills):
        before, process = saved_steps(), start(job)
        ready = "cluster:" if before else "waiting for"
        while attempt % 5 < 4 and ready not in (line := process.stderr.readline()):
            assert line  # every fifth one dies while it starts
        first, last = (len(parts) * i // n_kills for i in (attempt, attempt + 1))
        for number, part in parts[first:last]:
            move_in(f"{number:05}.csv", text(part))
            time.sleep(dice.uniform(0, 0.04))
        if attempt % 5 in (1, 3):  # on a busy machine too, some get somewhere
            await_checkpoint(process, before + 1)
        kill_hard(process)
        n_rows, reached = saved_place()
        saved.append(n_rows)
        for path in pathlib.Path("in").iterdir():
            if path.name < reached:
                path.unlink()
    end()
    return digest_at_end(start(follow(*args, "--resume", **where))), saved
