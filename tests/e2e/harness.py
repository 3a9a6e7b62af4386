"""Starts the real programs, and ends only those that it started."""

import collections
import json
import math
import os
import pathlib
import random
import re
import select
import shlex
import shutil
import subprocess
import time

ROOT = pathlib.Path(__file__).resolve().parents[2]
BIN = pathlib.Path(os.environ.get("PARAMUX_BIN", ROOT / "build/bin"))
WORKER, SERVER = BIN / "paramux-worker", BIN / "paramux-server"
LAUNCH = ["env", "LSAN_OPTIONS=detect_leaks=0", f"PARAMUX_BIN={BIN}", ROOT / "scripts/launch.sh"]
LIMIT = 90  # seconds; past it a test calls a process hung

# Open MPI itself leaks.
MPIRUN = ["env", "LSAN_OPTIONS=detect_leaks=0", "mpirun", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--allow-run-as-root"] * (os.geteuid() == 0)


def command(*args, workers=0, servers=0):
    """paramux-worker with these arguments: alone, or under mpirun with dedicated servers."""
    launcher = [*MPIRUN, "-n", servers + workers] * (workers > 0)
    roles = ["--server-ranks", servers] * (workers > 0 and servers > 0)
    return [str(word) for word in [*launcher, WORKER, *args, *roles]]


def ranks(*commands):
    """An mpirun with a command for each rank. Its own colon form crashes Open MPI 5.0.7."""
    lines = (shlex.join(map(str, words)) for words in commands)
    cases = "".join(f"{rank}) exec {line};; " for rank, line in enumerate(lines))
    return [*MPIRUN, "-n", len(commands), "sh", "-c", f"case $OMPI_COMM_WORLD_RANK in {cases}esac"]


def run(words, status=0, **options):
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    words = [str(word) for word in words]
    done = subprocess.run(words, capture_output=True, text=True, timeout=LIMIT, **options)
    assert done.returncode == status, done.stderr
    assert "Sanitizer" not in done.stderr, done.stderr
    return done


def train(*args, out="run", **where):
    """Returns the run's summary, with what it logged under "log"."""
    done = run(command("train", *args, "--out", out, "--overwrite", **where))
    return {**summary(out), "log": done.stderr}


def summary(out="run"):
    return json.loads(pathlib.Path(out, "summary.json").read_text())


def loops(out="run"):
    """The whole lines of a run's metrics so far."""
    try:
        lines = pathlib.Path(out, "metrics.jsonl").read_text().split("\n")[:-1]
    except FileNotFoundError:
        return []
    return [json.loads(line) for line in lines]


def steps_done(out="run"):
    return max((loop["steps"] for loop in loops(out)), default=0)


def checkpoints(out="run"):
    return sorted(pathlib.Path(out).glob("checkpoints/step-" + "[0-9]" * 12))


def contents(folder):
    return {path: path.read_bytes() for path in pathlib.Path(folder).rglob("*") if path.is_file()}


def last_words(process, status=1):
    log = process.communicate(timeout=LIMIT)[1]
    assert process.returncode == status, log
    assert "Sanitizer" not in log, log
    return log


def await_step(process, step, out="run"):
    wait_for(lambda: steps_done(out) >= step or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()


def digest(*args, **where):
    return train(*args, **where)["model_digest"]


def refusal(*args, status=2, **where):
    """The message of a command that must fail."""
    return run(command(*args, **where), status=status).stderr


def predict(data, source="run", **where):
    return run(command("predict", "--from", source, "--data", data, **where)).stdout.splitlines()


def entropy(labels):
    """The log loss of the best constant prediction."""
    counts = collections.Counter(labels)
    return -sum(n * math.log(n / counts.total()) for n in counts.values()) / counts.total()


def write(name, lines):
    pathlib.Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def clicks(name, rows, seed=1):
    pathlib.Path(name).write_text(run([ROOT / "examples/make-clicks.sh", rows, seed]).stdout)
    return name


def long_tail(name, rows):
    """A click log whose ids are mostly rare, so that a few steps change few of a table's rows."""
    dice = random.Random(rows)
    pairs = [(dice.randrange(50), dice.randrange(10**9)) for _ in range(rows)]
    lines = [f"{int(dice.random() < 0.2 + a / 100)},a{a},b{b},{b % 97}" for a, b in pairs]
    return write(name, ["label,common,rare,amount", *lines])


def wait_for(condition):
    deadline = time.monotonic() + LIMIT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(0.02)
    return value


def can_trace():
    found = shutil.which("strace")
    return found and subprocess.run([found, "true"], capture_output=True).returncode == 0


def is_running(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(pid):
    found = []
    for stat in pathlib.Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return sorted(found)


def descendants(pid):
    return [found for child in children(pid) for found in (child, *descendants(child))]


def launched_pid(name, logs="logs"):
    """The process that launch.sh last started under this name, or None."""
    log = pathlib.Path(logs, f"{name}.log")
    pids = re.findall(r"as process (\d+)\n", log.read_text()) if log.exists() else []
    return int(pids[-1]) if pids else None


class Server:
    """A stand-alone server on a free loopback port."""

    def __init__(self, start, *args, on=()):
        self.on = on
        self.process = start([*on, SERVER, "--listen", "tcp://127.0.0.1:0", *args])
        assert select.select([self.process.stdout], [], [], LIMIT)[0]
        self.endpoint = re.fullmatch(r"listening on (\S+)\n", self.process.stdout.readline())[1]

    def status(self):
        return json.loads(run([*self.on, SERVER, "status", self.endpoint, "--json"]).stdout)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Returns its log. A sanitizer's finding shows in the exit status."""
        self.process.terminate()
        log = self.process.communicate(timeout=LIMIT)[1]
        assert self.process.returncode == 0, log
        return log
