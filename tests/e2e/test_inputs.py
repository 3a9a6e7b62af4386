"""Data files and options: read as meant, or refused with the cause."""

import gzip
import os
import pathlib
import pty
import struct
import subprocess
import termios

import pytest
from harness import LIMIT, ROOT, SERVER, WORKER, command, ranks, refusal, run, train, write


def test_column_types_are_inferred_printed_and_can_be_overruled():
    rows = [
        f"{i},{i % 2},{i * 7 % 50},{i % 9}.5,0{i % 5}123,w{i % 3},{'NA' if i % 4 else i}"
        for i in range(200)
    ]
    write("a.csv", ["id,label,userId,paid,zip,word,rare", *rows])
    log = train("--data", "a.csv")["log"]
    assert 'label: column "label", binary, 50% positive: "1"' in log
    assert (
        "numeric (2): paid, rare\n  categorical (3): userId, zip, word\n  ignored (1): id\n" in log
    )
    log = train(
        "--data", "a.csv", "--numeric", "userId", "--categorical", "paid-5", "--ignore", "6-7"
    )["log"]
    assert (
        "numeric (1): userId\n  categorical (2): paid, zip\n  ignored (3): id, word, rare\n" in log
    )
    assert "(csv, no header)" in train("--data", write("b.csv", rows), "--label", 2)["log"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('1,5,item1,phone,"12,5O"', 'train.csv:1842: column "price": "12,5O" is not a number'),
        ("1,5,item1,phone,3,4", "train.csv:1842: column 6: the row has 6 fields"),
        ("maybe,5,item1,phone,3", 'train.csv:1842: column "clicked": the label "maybe" is none of'),
        (",5,item1,phone,3", 'train.csv:1842: column "clicked": the label is missing'),
        ('1,5,"item1,phone,3', "train.csv:1842: column 3: a quote opens and never closes"),
        ('1,5,item1,phone,"12,5"', 'train.csv:1842: column "price" holds numbers with commas'),
    ],
)
@pytest.mark.parametrize("workers", [0, 3])
def test_a_bad_row_is_named_once(job, row, message, workers):
    rows = pathlib.Path("train.csv").read_text().splitlines()
    write("train.csv", rows[:1841] + [row] + rows[1841:])
    log = refusal("train", *job, "--out", "run", workers=workers)
    assert log.count("paramux-worker: ") == 1
    assert message in log
    assert not pathlib.Path("run/summary.json").exists()


@pytest.mark.parametrize("spelling", ["({})", "{}-", "\u2212{}", "${}", "{} \u20ac", "{}%"])
def test_dressed_numbers_are_not_taken_for_categories(spelling):
    write(
        "a.csv", ["label;x"] + [f"{i % 2};{spelling.format(i) if i % 3 else i}" for i in range(99)]
    )
    assert 'a.csv:3: column "x" holds numbers with' in refusal("train", "--data", "a.csv")
    assert "categorical (1): x" in train("--data", "a.csv", "--categorical", "x")["log"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "data is empty"),
        (b"label,x\n", "data has no rows"),
        (b"a,b\n1,2\n", "which column is the label?"),
        (b"1\n0\n1\n", "has one column"),
        (b"1 1:1\n0 2:1\n1 3:x\n", 'data:3: column 2: "3:x" is not INDEX:VALUE'),
        (b"1 18446744073709551616:1\n0 2:1\n", "data:1: column 2"),
        (b"1 0:1:0.5\n0 1:2:1\n1 2:1\n", 'data:3: column 2: "2:1" is not FIELD:INDEX:VALUE'),
        (gzip.compress(b"label,x\n" + b"1,2\n0,3\n" * 999)[:-12], "gzip data is cut off"),
        (struct.pack(">4I", 0x803, 2, 2, 2) + bytes(7), "its header promises 24"),
        (struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8), "has no labels file"),
        (b"label,x\n\x1b[2J,1\n\x1b[2J,2\n", 'only one label; the labels seen are "?[2J"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(content, message):
    pathlib.Path("data").write_bytes(content)
    assert message in refusal("train", "--data", "data", "--out", "run")
    assert not pathlib.Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batchsize 3", "Did you mean --batch-size?"),
        ("--epochs 0", '--epochs: "0" is not a whole number from 1'),
        ("--lr", "--lr needs a value"),
        ("--model deepmf", "is not one of lr, fm, mlp, deepfm"),
        ("--hidden 3,x", "--hidden"),
        ("--label click", 'Did you mean "clicked"?'),
        ("--ignore 9", "numbered from 1 to 5"),
        ("--ignore 2-5", "no column is left"),
        ("--positive yes", "no label matches --positive"),
        ("--eval nowhere.csv", "cannot open nowhere.csv"),
        ("--servers somewhere", "is not an endpoint"),
        ("--from run", "does not take --from"),
    ],
)
def test_a_bad_option_is_refused(job, flags, message):
    assert message in refusal("train", *job, *flags.split())


def test_a_bad_option_is_named_once_under_mpirun(job):
    assert (
        refusal("train", *job, "--epocs", 1, workers=3, servers=1).count("Did you mean --epochs?")
        == 1
    )


def test_a_bad_option_of_a_server_rank_ends_the_job(job):
    server, worker = [SERVER, "--thread", 2], [WORKER, "train", *job]
    words = ranks(server, server, worker, worker)
    assert run(words, status=2).stderr.count("server of this job: unknown option --thread") == 1


def test_workers_with_different_jobs_are_refused(job):
    words = ranks([WORKER, "train", *job, "--seed", 1], [WORKER, "train", *job])
    log = run(words, status=2).stderr
    assert 'worker 0 has "seed: 1" where worker 1 has "seed: 0"' in log


def test_job_files(job):
    log = train(ROOT / "examples/clicks.yaml", "--data", "train.csv", "--epochs", 1)["log"]
    assert "deepfm, dim 8, hidden 32,16; adam at 0.005 (ids: adagrad at " in log
    assert "), embedding L2 4; 1 epoch in batches of 512" in log
    assert "job.yaml:2: unknown option epocs" in refusal(
        "train", write("job.yaml", ["dim: 3", "epocs: 1"]), *job
    )
    assert "job.yaml:2: dim is set twice" in refusal(
        "train", write("job.yaml", ["dim: 3", "dim: 4"]), *job
    )
    assert "not valid YAML" in refusal("train", write("job.yaml", ["dim: [3"]), *job)


def test_progress_rewrites_its_line_only_on_a_terminal(job, monkeypatch):
    assert "\r" not in run(command("train", *job)).stderr
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    worker = subprocess.Popen(
        command("train", *job, "--epochs", 100000, "--loop-steps", 1), stderr=terminal
    )
    os.close(terminal)
    shown = b""
    try:
        while b" left\r\x1b[K" not in shown:
            shown += os.read(screen, 4096)
    finally:
        worker.kill()
        worker.wait(LIMIT)
    assert b"rows/s" in shown


def test_the_reference_page_is_current():
    generated = run([WORKER, "--reference"]).stdout + run([SERVER, "--reference"]).stdout
    page = (ROOT / "docs/options.md").read_text()
    assert page[page.index("\n## ") :] == generated
    assert "--batch-size N" in run([WORKER, "train", "--help"]).stdout
