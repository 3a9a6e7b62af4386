"""Training from Python. paramux-worker does the work, in a process of its own."""

from __future__ import annotations

import json
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from paramux._library import Error, InputError, Path, library_path
from paramux._predictor import Predictor
from paramux._tables import as_arrow, is_table

_FOR_PREDICTION = ("servers", "threads", "timeout", "key_file", "encrypt")


class Model(Predictor):
    """A predictor for the run in the folder `run`. `summary` is its summary.json, and `metrics`
    are those on the held-out rows, or else on the validation rows; empty if there were neither."""

    def __init__(self, run: Path, **options: Any) -> None:
        super().__init__(run, **options)
        self.run = pathlib.Path(run).absolute()
        self.summary: dict[str, Any] = json.loads((self.run / "summary.json").read_text())
        self.metrics: dict[str, Any] = self.summary.get("eval", self.summary.get("validation", {}))


def _find_worker() -> str:
    """The one that was installed with the library, which can then read what it saves."""
    folder = pathlib.Path(library_path).parent
    near = [folder / "bin", folder / "../bin"] if os.path.isabs(library_path) else []
    places = [os.environ.get("PARAMUX_BIN"), *near, os.environ.get("PATH")]
    found = shutil.which("paramux-worker", path=os.pathsep.join(str(it) for it in places if it))
    if not found:
        raise Error("cannot find paramux-worker\n  Install it, or name its folder in PARAMUX_BIN.")
    return found


def _files_of(rows: Any, spare: pathlib.Path) -> list[str]:
    """A table is written to `spare`."""
    if not is_table(rows):
        rows = list(rows) if isinstance(rows, Iterable) and not isinstance(rows, str) else [rows]
        if all(isinstance(it, str | os.PathLike) for it in rows):
            return [os.fspath(it) for it in rows]
        if not all(isinstance(it, Mapping) for it in rows):
            raise InputError("the data is neither a table with named columns nor paths")
    import pyarrow

    table = pyarrow.table(as_arrow(rows)).unify_dictionaries()
    with pyarrow.ipc.new_file(str(spare), table.schema) as file:
        file.write_table(table, max_chunksize=65536)
    return [str(spare)]


def _flags(options: Mapping[str, Any], scratch: pathlib.Path) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is None:
            continue
        if name in ("data", "eval"):
            yield from (f"{flag}={it}" for it in _files_of(value, scratch / name))
        elif isinstance(value, Model):
            yield f"{flag}={value.run}"
        elif name in ("input", "pretrained") and isinstance(value, list | tuple):
            yield from (f"{flag}={it}" for it in value)
        elif isinstance(value, Iterable) and not isinstance(value, str):
            yield f"{flag}={','.join(map(str, value))}"
        else:
            yield f"{flag}={value}"


def _relay(lines: Iterable[str], kept: list[str], verbose: bool) -> None:
    for line in lines:
        kept.append(line)
        if verbose or line.startswith("warning:"):
            print(line, end="", file=sys.stderr, flush=True)


def _run_worker(words: list[str], verbose: bool) -> str:
    """Returns the run's folder. In a session of its own the worker gets Ctrl-C only from here."""
    log: list[str] = []
    with subprocess.Popen(
        [_find_worker(), *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="surrogateescape",
        env=os.environ | {"PARAMUX_ALONE": "1"},
        start_new_session=True,
    ) as worker:
        assert worker.stdout
        try:
            _relay(worker.stdout, log, verbose)
            worker.wait()
        except KeyboardInterrupt:
            worker.send_signal(signal.SIGINT)
            _relay(worker.stdout, log, verbose)
            worker.wait()
            raise
        finally:
            worker.kill()
    text = "".join(log)
    if saved := worker.returncode == 0 and re.findall(r"^saved in (.*): \d+ id rows", text, re.M):
        return str(saved[-1])
    _, found, message = text.rpartition("paramux-worker: ")
    kind = InputError if worker.returncode == 2 else Error
    raise kind(message.strip() if found else f"paramux-worker ended with {worker.returncode}")


def train(data: Any, *, verbose: bool = True, **options: Any) -> Model:
    """Trains a model as `paramux-worker train` does, or as `tune` if given a `budget` or `trials`.

    `data` and `eval` are a path, several paths, or a table as for `Predictor.predict`. The options
    are the flags, as in `label="clicked", batch_size=512, hidden=[256, 128], shuffle=False`.
    Progress goes to stderr; without `verbose`, only warnings do. On Ctrl-C the job saves a
    checkpoint, and KeyboardInterrupt is raised.
    """
    tunes = options.get("budget") is not None or options.get("trials") is not None
    if isinstance(options.get("budget"), int | float):
        options["budget"] = f"{options['budget']}s"
    # As for the worker's own spools: /tmp may be in memory.
    place = None if "TMPDIR" in os.environ or not os.access("/var/tmp", os.W_OK) else "/var/tmp"
    with tempfile.TemporaryDirectory(prefix="paramux-", dir=place) as scratch:
        flags = _flags({"data": data, **options}, pathlib.Path(scratch))
        run = _run_worker(["tune" if tunes else "train", *flags], verbose)
    return Model(run, **{name: options[name] for name in _FOR_PREDICTION if name in options})
