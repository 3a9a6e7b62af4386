"""train --follow: the model follows from the order of the rows, and never from their arrival."""

import fcntl
import gzip
import io
import os
import pathlib
import re
import shutil
import signal
import subprocess
import time

import pytest
from harness import (
    ROOT,
    checkpoints,
    command,
    descendants,
    digest,
    last_words,
    loops,
    predict,
    refusal,
    run,
    summary,
    train,
    wait_for,
    write,
)
from sklearn import metrics
from streams import (
    HEADER,
    SMALL,
    await_checkpoint,
    cut,
    digest_at_end,
    end,
    events,
    follow,
    kill_at_random,
    move_in,
    piped,
    replay,
    saved_place,
    saved_steps,
    text,
)

ROWS = events(1500)
OFTEN = ["--checkpoint-every", "0.05s"]
EVICTING = ["--max-rows", 1024, "--ttl", 8, "--min-count", 2, "--warmup", 5, "--dropout", 0.1]


def stop_at(start, step, *args):
    process = start(follow(*SMALL, *OFTEN, *args))
    await_checkpoint(process, step)
    process.terminate()
    return last_words(process, 75)


def test_a_stream_gives_the_model_of_one_pass_in_file_order():
    plain = ["--dim", 4, "--hidden", 8, "--batch-size", 32, "--lr", 0.05]
    write("all.csv", [HEADER, *ROWS])
    once = digest("--data", "all.csv", *plain, "--epochs", 1, "--no-shuffle")
    followed = replay(ROWS, *plain)
    assert (followed["model_digest"], followed["rows_trained"]) == (once, len(ROWS))


@pytest.mark.threaded
@pytest.mark.parametrize("more", [EVICTING, ["--staleness", 2, "--loop-steps", 5]])
def test_neither_files_nor_pauses_nor_saves_change_a_bit(start, more):
    calm = replay(ROWS, *SMALL, *more)["model_digest"]
    os.mkdir("in")
    process = start(follow(*SMALL, *more, *OFTEN))
    for number, part in enumerate(cut(ROWS, 90)):
        content = text(part).encode()
        move_in(f"{number // 9}/{number:03}", gzip.compress(content) if number % 3 else content)
        time.sleep(0.02)
    move_in("9-header-alone", text([]))
    move_in("9-empty", "")
    for unfinished in ("9.part", "9.tmp/x", ".9", "_SUCCESS", "_temporary/9"):
        move_in(unfinished, "not,data\n")
    end()
    assert digest_at_end(process) == calm

    process = start(follow(*SMALL, *more, *OFTEN, data="-", out="pipe"), subprocess.PIPE)
    joined = "".join(text(part) for part in cut(ROWS, 400)).rstrip()  # the header recurs
    for piece in cut(joined, 2000):  # in the middle of lines
        process.stdin.write(piece)
        process.stdin.flush()
        time.sleep(0.01)
    assert digest_at_end(process, "pipe") == calm


def test_rows_are_scored_before_they_are_trained_on():
    every_step = ["--checkpoint-every", 1, "--keep", 99]
    replay(ROWS[:900], "--model", "lr", "--batch-size", 200, *every_step, out="run")
    assert [loop["progressive"]["rows"] for loop in loops()] == [200, 200, 200, 200, 100]
    for before, loop in zip(checkpoints(), loops()[1:], strict=False):
        batch = ROWS[(loop["steps"] - 1) * 200 : loop["rows_trained"]]
        scores = [float(line) for line in predict(write("batch.csv", [HEADER, *batch]), before)]
        labels = [int(row[0]) for row in batch]
        expected = {
            "loss": metrics.log_loss(labels, scores),
            "auc": metrics.roc_auc_score(labels, scores),
            "calibration": sum(scores) / sum(labels),
        }
        assert {name: loop["progressive"][name] for name in expected} == pytest.approx(
            expected, rel=1e-5
        )


def processor_seconds(pids):
    stats = [pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in pids]
    return sum(int(n) for stat in stats for n in stat.split()[11:13]) / os.sysconf("SC_CLK_TCK")


@pytest.mark.optimised_only
def test_an_idle_cluster_saves_and_sleeps_and_does_not_time_out(start):
    where = {"workers": 2, "servers": 1}
    calm = replay(ROWS, *SMALL, workers=2)["model_digest"]
    job = follow(*SMALL, "--checkpoint-every", "1s", "--timeout", 1, data="-", **where)
    assert "give mpirun --stdin N" in run(job, status=2, input="").stderr
    job[job.index("-n") : job.index("-n")] = ["--stdin", "1"]
    process = start(job, subprocess.PIPE)
    assert "waiting for the first 300 rows" in process.stderr.readline()
    time.sleep(1.5)
    process.stdin.write(text(ROWS[:330]))
    process.stdin.flush()
    await_checkpoint(process, 10)  # in the middle of a loop, and with 10 rows left over
    ranks = descendants(process.pid)
    before = processor_seconds(ranks)
    time.sleep(2)
    assert processor_seconds(ranks) - before < 0.3
    process.stdin.write(text(ROWS[330:352], header=None))
    process.stdin.flush()
    sent = time.monotonic()
    await_checkpoint(process, 11)
    assert time.monotonic() - sent < 2
    process.stdin.write(text(ROWS[352:], header=None))
    assert digest_at_end(process) == calm


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.optimised_only)])
def test_each_row_counts_once_across_kills(start, workers):
    rows, args = events(4000), [*SMALL, *EVICTING]
    found, saved = kill_at_random(start, rows, args, 3 if workers else 6, workers=workers)
    assert found == replay(rows, *args, workers=workers)["model_digest"]
    assert max(saved) > 0
    assert sum(loop["progressive"]["rows"] for loop in loops()) == len(rows)


def test_a_stopped_job_needs_only_the_file_that_it_is_in(start):
    move_in("a", text(ROWS[:400]))
    move_in("b", text(ROWS[400:650]))
    log = stop_at(start, 20)
    assert "step 20, after 640 rows of the stream, up to row 240 of b; to resume" in log
    assert saved_place() == (640, "b")
    os.remove("in/a")
    os.remove("in/b")
    resume = ["train", "run/job.yaml", "--resume"]
    assert "only the first 240 rows of" in refusal(*resume)
    move_in("b", text(ROWS[401:650]))
    assert "has changed in its first 240 rows" in refusal(*resume)
    move_in("b", text(ROWS[400:]))  # only rows that were not trained on differ
    end()
    assert "warning" not in run(command(*resume)).stderr
    assert summary()["model_digest"] == replay(ROWS, *SMALL)["model_digest"]


def append(path, content):
    with open(path, "a") as grown:
        grown.write(content)


def pack(path):
    subprocess.run(["gzip", path], check=True)


def test_a_file_that_misses_its_turn_is_named(start):
    write("older", [HEADER, *ROWS[:50]])
    move_in("b", text(ROWS[:320]))
    move_in("d", text(ROWS[320:640]))
    process = start(follow(*SMALL, *OFTEN))
    await_checkpoint(process, 20)
    move_in("a", text(ROWS[:50]))
    append("in/b", text(ROWS[:50], header=None))
    move_in("e", text(ROWS[640:672]))
    await_checkpoint(process, 21)
    process.send_signal(signal.SIGINT)
    log = last_words(process, 75)
    assert [name for name in "abcde" if f"in/{name} came or changed after" in log] == ["a"]
    assert "in/b changed after its turn: its first 320 rows are trained on" in log
    assert "2 files were passed over" in log

    move_in("c", text(ROWS[:50]))  # while no job runs
    os.symlink("../older", "in/c2")
    end()
    log = run(follow(*SMALL, "--resume")).stderr
    assert re.findall(r"in/(\w+) came or changed after", log) == ["c", "c2"]
    assert "4 files were passed over" in log
    assert summary()["model_digest"] == replay(ROWS[:672], *SMALL)["model_digest"]
    assert ", digest" in run(command("inspect", "run")).stdout.splitlines()[-2]


def test_a_file_may_be_compressed_or_grow_until_a_later_one_is_read(start):
    move_in("a.csv", text(ROWS[:320]))
    process = start(follow(*SMALL, *OFTEN))
    await_checkpoint(process, 10)
    pack("in/a.csv")
    slow = text(ROWS[320:650])
    for part in ("", slow[: len(text(ROWS[320:416])) - 3]):  # empty, and then cut off in a row
        append("in/b.csv", part)
        time.sleep(0.2)
    append("in/b.csv", slow[len(part) : len(text(ROWS[320:480]))])
    await_checkpoint(process, 15)
    append("in/b.csv", text(ROWS[480:650], header=None))
    await_checkpoint(process, 20)
    process.terminate()
    assert "its turn" not in last_words(process, 75)

    append("in/b.csv", text(ROWS[650:704], header=None))
    pack("in/b.csv")  # the job is inside it
    end()
    assert "warning" not in run(follow(*SMALL, "--resume")).stderr
    move_in("c.csv", text(ROWS[704:800]))
    run(follow(*SMALL, "--resume"))
    append("in/c.csv", text(ROWS[800:], header=None))  # it was done
    assert "warning" not in run(follow(*SMALL, "--resume")).stderr
    assert summary()["model_digest"] == replay(ROWS, *SMALL)["model_digest"]


def test_names_that_would_lose_rows_draw_a_warning():
    for name in ("part-9.csv", "part-10.csv", "part-11.csv"):
        move_in(name, text(ROWS[:320]))
    move_in("early.csv", text(ROWS[:320]), "other")
    end(), end("other")
    assert run(follow(*SMALL)).stderr.count("part-11.csv comes before in/part-9.csv") == 1
    log = run(follow(*SMALL, "--resume", data="other")).stderr
    assert "followed another folder, and has passed part-9.csv; so 1 file of other" in log
    log = run(follow("--init-from", "run", data="other", out="anew")).stderr
    assert "other is read from its first file" in log
    assert summary("anew")["rows_trained"] == 320


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.optimised_only)])
def test_the_advice_for_a_lost_column_leads_on_from_the_same_place(workers):
    move_in("a", text(ROWS[:330]))
    move_in("b", text([row.rpartition(",")[0] for row in ROWS[330:700]], "label,user,item"))
    end()
    log = run(follow(*SMALL, workers=workers), status=2).stderr
    assert "cannot change --ignore. Give it with --init-from" in log
    log = run(follow("--init-from", "run", "--ignore", "price", out="on", workers=workers)).stderr
    assert "going on from the place of run, after 320 rows" in log
    assert (summary("on")["rows_trained"], saved_place("on")) == (380, (700, "b"))


def test_a_positive_label_may_come_after_the_sample():
    def named(rows, positive):
        return [(positive if row[0] == "1" else "view") + row[1:] for row in rows]

    rows = [*named(ROWS[:320], "view"), *named(ROWS[320:640], "click")]
    move_in("a", text(rows))
    move_in("b", text(named(ROWS[640:960], "buy")))
    end()
    assert "or raise --sample-rows" in run(follow(*SMALL), status=2).stderr
    log = piped(text(rows), *SMALL, "--positive", "click", out="late").stderr
    assert "no label in the stream's sample is the positive click" in log

    log = run(follow(*SMALL, "--sample-rows", 600), status=2).stderr
    assert "cannot change --positive. Give it with --init-from" in log
    warm = ["--init-from", "run", "--resume", "--positive"]
    assert '"click" as positive' in run(follow(*warm, "buy", out="on"), status=2).stderr
    for _ in range(2):
        run(follow(*warm, "click,buy", out="on"))
        assert summary("on")["rows_trained"] == 320
    assert loops("on")[-1]["progressive"]["auc"] > 0.5  # so "buy" counts as positive


def test_the_lines_of_a_pipe_are_the_offset_to_go_on_from():
    messages = [*ROWS[:100], ",,,", "", HEADER, *ROWS[100:400], "", *ROWS[400:640]]
    offsets = [0]
    for n_sent in (323, len(messages), len(messages)):
        piped(text(messages[offsets[-1] : n_sent]), *SMALL, "--resume")
        shown = run(command("inspect", "run")).stdout
        offsets.append(int(re.findall(r"in (\d+) lines of the pipe", shown)[-1]))
    assert offsets == [0, 323, 644, 644]
    assert summary()["model_digest"] == replay(ROWS[:640], *SMALL)["model_digest"]


def test_a_header_in_another_order_cannot_be_skipped():
    lines = [HEADER, *ROWS[:400], "label,item,user,price", *ROWS[400:500]]
    said = ":402: the row is a header with the columns in another order"
    assert said in piped(text(lines, None), *SMALL, "--skip-bad-rows", 9, status=2).stderr
    assert saved_place() == (384, "")
    assert said in refusal(
        "train", "--data", write("all", lines), "--skip-bad-rows", 9, "--out", "o"
    )


def test_a_junk_line_is_a_bad_row_also_at_the_top_of_a_file():
    rows = [*ROWS[:320], "junk", *ROWS[320:400]]
    move_in("a", text(rows[:320]))
    move_in("b", text(rows[320:], header=None))
    end()
    job = [*SMALL, "--skip-bad-rows", 1]
    assert "the first is in/b:1" in run(follow(*job)).stderr
    assert summary()["model_digest"] == replay(rows, *job)["model_digest"]


def test_a_job_saves_when_its_folder_goes(start):
    move_in("a", text(ROWS[:330]))
    process = start(follow(*SMALL, "--loop-steps", 5))
    wait_for(lambda: os.path.exists("run/metrics.jsonl") and os.path.getsize("run/metrics.jsonl"))
    os.rename("in", "gone")
    assert "cannot open in" in last_words(process, 2)
    assert saved_place() == (320, "a")
    assert "was trained with --follow" in refusal(
        "train", "--data", "gone", "--out", "run", "--resume"
    )


def test_a_stream_that_has_ended_goes_on_when_it_is_resumed():
    piped(text(ROWS[:640]), *SMALL)
    assert saved_place() == (640, "")
    piped("", *SMALL, "--resume")
    piped(text(ROWS[640:], header=None), *SMALL, "--resume")
    assert summary()["model_digest"] == replay(ROWS, *SMALL)["model_digest"]


def test_a_run_of_format_8_resumes_inside_its_file():
    shutil.copytree(ROOT / "tests/fixtures/v8-stream", "run/checkpoints/step-000000000002")
    pathlib.Path("run/.paramux-lock").touch()
    move_in("part-1.csv", (ROOT / "tests/fixtures/v8-stream/data").read_text())
    end()
    job = ["--model", "lr", "--batch-size", 16, "--sample-rows", 20]
    assert "up to row 32 of part-1.csv" in run(follow(*job, "--resume")).stderr
    assert summary()["rows_trained"] == 40
    whole = train("--follow", "--data", "in", *job, out="whole")
    assert summary()["model_digest"] == whole["model_digest"]


def test_a_signal_ends_the_wait_for_the_first_rows(start):
    os.mkfifo("pipe")
    process = start(follow(*SMALL, data="pipe"))
    assert "waiting for" in process.stderr.readline()
    process.send_signal(signal.SIGUSR1)
    assert "stopped before the first step" in last_words(process, 75)
    assert not os.path.exists("run")


def has_open(pid, path):
    opened = {os.path.realpath(link) for link in pathlib.Path(f"/proc/{pid}/fd").iterdir()}
    return os.path.realpath(path) in opened


def test_a_stop_that_cuts_the_producer_off_in_a_row_is_no_end_of_the_stream(start):
    piped(text(ROWS[:320]), *SMALL)
    pathlib.Path("cut").write_text(text(ROWS[320:330]) + "1,u1,i1,2e")
    with open("run/.paramux-lock") as lock, open("cut") as cut_off:
        fcntl.flock(lock, fcntl.LOCK_EX)  # holds the job back until the signal has come
        process = start(follow(*SMALL, "--resume", data="-"), cut_off)
        wait_for(lambda: has_open(process.pid, "run/.paramux-lock"))
        process.send_signal(signal.SIGUSR1)
    assert "stopped at step 10, after 320 rows" in last_words(process, 75)


def test_bad_rows_stop_a_stream_or_keep_their_places():
    rows = [*ROWS[:700], "1,u1,i1,cheap", *ROWS[700:900], "maybe,u1,i1,2.5", *ROWS[900:]]
    assert 'standard input:702: column "price"' in piped(text(rows), *SMALL, status=2).stderr
    assert saved_place() == (672, "")  # all steps before the bad row
    log = piped(text(rows), *SMALL, "--skip-bad-rows", 1, "--loop-steps", 1, out="1", status=2)
    assert "standard input:903" in log.stderr
    assert "more bad rows than --skip-bad-rows 1 allows" in log.stderr
    skipped = replay(rows, *SMALL, "--skip-bad-rows", 2)
    assert (skipped["rows_trained"], skipped["rows_skipped"]) == (len(ROWS), 2)
    assert "the first is calm-in/all:702" in skipped["log"]

    for number, part in enumerate(cut(rows, 300)):
        move_in(f"{number:02}", text(part))
    end()
    run(follow(*SMALL, "--checkpoint-every", 5, out="late"), status=2)
    assert saved_steps("late") == 21
    run(follow(*SMALL, "--skip-bad-rows", 2, "--resume", out="late"))
    assert summary("late")["model_digest"] == skipped["model_digest"]


def test_a_stream_goes_on_from_a_trained_model_and_may_add_a_column():
    train("--data", write("old.csv", [HEADER, *events(1500, 2)]), "--epochs", 2, out="old")
    rows = [f"{row},c{number % 3}" for number, row in enumerate(ROWS)]
    warm = ["--init-from", "old", "--eval", write("held.csv", [f"{HEADER},new", *rows[:200]])]
    calm = replay(rows, *warm, "--eval-every", 2, header=f"{HEADER},new")
    assert [loop["steps"] for loop in loops("calm") if "eval" in loop] == [2, 4, 6]
    assert calm["eval"]["rows"] == 200
    piped(text(rows, f"{HEADER},new"), *warm)
    assert summary()["model_digest"] == calm["model_digest"]
    replay(rows, "--dim", 16, header=f"{HEADER},new", out="cold")
    first_losses = [loops(name)[0]["progressive"]["loss"] for name in ("run", "cold")]
    assert first_losses[0] < first_losses[1]


def test_parquet_files_give_the_model_of_the_same_rows_as_text(pa):
    for number, part in enumerate(cut(ROWS, 500)):
        packed = io.BytesIO()
        pa.parquet.write_table(pa.csv.read_csv(io.BytesIO(text(part).encode())), packed)
        move_in(f"{number}.parquet", packed.getvalue())
    end()
    calm = replay(ROWS, *SMALL)["model_digest"]
    assert digest("--follow", "--data", "in", *SMALL) == calm
    move_in("9.csv", text(ROWS))
    assert "9.csv is text, unlike the files" in run(follow(*SMALL, out="mixed"), status=2).stderr


@pytest.mark.parametrize(
    ("header", "form", "args"),
    [
        (None, "{0} {1}:1 {2}:0.5", ["--model", "fm"]),
        ("label,user,note", '{0},u{1},"two\nlines {2}"', ["--model", "dcn", "--group", "user"]),
        ("a,b,user", "{0},{2}.5,u{1}", ["--model", "mmoe", "--labels", "a,b"]),
        (
            "label,item,seen",
            "{0},i{1},i{2}|i{1}",
            ["--model", "din", "--sequence", "seen", "--share", "item+seen"],
        ),
    ],
)
def test_a_pipe_and_a_folder_agree_for_other_formats_and_models(start, header, form, args):
    rows = [form.format(i % 3 % 2, i % 17 + 1, i % 29 + 20) for i in range(500)]
    args = [*args, "--batch-size", 32, "--sample-rows", 100]
    process = start(follow(*args, data="-"), subprocess.PIPE)
    for piece in cut(text(rows, header), 1000):
        process.stdin.write(piece)
        process.stdin.flush()
        time.sleep(0.005)
    assert digest_at_end(process) == replay(rows, *args, header=header)["model_digest"]
    assert sum(loop["progressive"]["rows"] for loop in loops()) == 500


def test_the_metrics_of_a_long_stream_keep_their_newest_lines():
    job = [*SMALL, "--loop-steps", 1, "--resume"]
    piped(text(ROWS[:320]), *job)
    lines = pathlib.Path("run/metrics.jsonl")
    first = lines.read_text().splitlines(keepends=True)[0]
    lines.write_text(first * (4 * 2**20 // len(first) - 20) + lines.read_text())
    piped(text(ROWS[320:]), *job)
    assert [loop["steps"] for loop in loops()][-47:] == list(range(1, 48))
    (board,) = pathlib.Path("run").glob("events.*")
    assert max(lines.stat().st_size, board.stat().st_size) < 3 * 2**20


def test_what_cannot_work_on_a_stream_is_refused():
    os.mkdir("in")
    for more, named in [
        (["--epochs", 2], "--epochs"),
        (["--shuffle"], "--shuffle"),
        (["--decay", "linear"], "--decay"),
        (["--eval", "x", "--patience", 2], "--patience"),
        (["--eval-split", 0.1], "--eval-split"),
        (["--eval-after", "a=1"], "--eval-after"),
        (["--negative-share", 0.5], "--negative-share"),
        (["--item", "item"], "two-tower"),
        (["--task", "rank"], "a loss over groups"),
        (["--data", "other"], "several --data"),
    ]:
        assert f"--follow cannot go with {named}" in run(follow(*more), status=2).stderr
    assert "cannot go with tune" in refusal("tune", "--follow", "--data", "in")
    assert "is neither" in run(follow(data=write("one.csv", ROWS)), status=2).stderr
    assert "--out lies in the folder" in run(follow(out="in/runs/1"), status=2).stderr
    assert "cannot follow typo" in run(follow(data="typo"), status=2).stderr
    assert "ended before its first row" in piped("", status=2).stderr
    pathlib.Path("packed").write_bytes(gzip.compress(text(ROWS).encode()))
    with open("packed") as packed:
        assert "not plain lines" in run(follow(data="-"), status=2, stdin=packed).stderr
    assert not os.path.exists("run")
