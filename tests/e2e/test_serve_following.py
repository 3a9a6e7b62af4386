"""serve takes a run's new checkpoints while it answers. Each test trains first, and then moves the
checkpoints into the served run one by one, as a job commits them."""

import os
import pathlib
import shutil
import signal

import numpy as np
import pytest
from events import job_of, pairs, printed, scores_of
from harness import SERVER, checkpoints, clicks, command, long_tail, train, wait_for, write
from served import Client, Load, Served, request_of
from served_kinds import columns_of

EVERY_LOOP = ["--checkpoint-every", 5, "--loop-steps", 5, "--keep", 1000, "--epochs", 1]
FULL, CHANGES = (f'paramux_serve_switches_total{{kind="{it}"}}' for it in ("full", "changes"))
FAILURES = "paramux_serve_switch_failures_total"


def step_of(checkpoint):
    return int(checkpoint.name.removeprefix("step-"))


def commit(checkpoint):
    folder = pathlib.Path("run/checkpoints")
    shutil.copytree(checkpoint, folder / "partial")
    return (folder / "partial").rename(folder / checkpoint.name)


def trained(*flags):
    """Twelve checkpoints, and a probe with ids from all of them."""
    data = long_tail("tail.csv", 2400)
    job = ["--dim", 4, "--hidden", 8, "--batch-size", 40, "--no-shuffle", "--lr", 0.1]
    train("--data", data, *job, *EVERY_LOOP, *flags, out="all")
    write("probe.csv", pathlib.Path(data).read_text().splitlines()[::2])
    return checkpoints("all"), columns_of("probe.csv")


@pytest.mark.threaded
@pytest.mark.parametrize(
    ("flags", "n_servers"),
    [([], 0), (["--ttl", 20, "--row-type", "f16"], 2), (["--max-rows", 9000, "--min-count", 2], 0)],
)
def test_each_reply_is_of_the_one_version_that_it_names(start, serve, flags, n_servers):
    saved, columns = trained(*flags)
    servers = [serve() for _ in range(n_servers)]
    where = ["--servers", ",".join(it.endpoint for it in servers)] * bool(servers)
    commit(saved[0])
    server = Served(start, "run", "--threads", 2, *where)
    with Load(server.address, columns) as load:
        wait_for(lambda: load.has_seen(step_of(saved[0])))
        for checkpoint in saved[1:]:
            commit(checkpoint)
            wait_for(lambda it=checkpoint: load.has_seen(step_of(it)))
    assert len(set().union(*load.answers.values())) == len(saved)
    for checkpoint in saved:
        load.check(step_of(checkpoint), scores_of("probe.csv", checkpoint))
    counts = server.metrics()
    assert counts[CHANGES] >= 3
    assert (counts[FULL] + counts[CHANGES], counts[FAILURES]) == (len(saved), 0)
    server.stop()


def test_several_checkpoints_of_changes_make_one_switch(start):
    saved, columns = trained("--optimizer", "ftrl", "--l1", 0.01)
    commit(saved[-4])
    for it in saved[:-4]:
        commit(it)
    server = Served(start)
    os.kill(server.process.pid, signal.SIGSTOP)
    for it in saved[-3:-1]:
        commit(it)
    os.kill(server.process.pid, signal.SIGCONT)
    wait_for(lambda: server.version() == step_of(saved[-2]))
    assert server.predict(columns) == pytest.approx(scores_of("probe.csv", saved[-2])[:, 0], 1e-8)
    wait_for(lambda: server.metrics()[CHANGES] == 1)
    assert server.metrics()[FULL] == 1
    server.stop()


def test_the_items_vectors_are_of_the_same_version_as_the_queries(start):
    job = job_of("two-tower", 300)
    with open("train.csv", "a") as file:
        file.writelines(f"v{i},j{i},j{i + 1},b{i % 4}\n" for i in range(900))
    train(*job, "--batch-size", 30, "--no-shuffle", *EVERY_LOOP, out="all")
    saved, flags = checkpoints("all"), ["--items", "train.csv", "--top", 4]
    commit(saved[0])
    server = Served(start, "run", *flags)
    with Load(server.address, columns_of(pairs("q.csv", 9, 1))) as load:
        for checkpoint in saved[1:]:
            commit(checkpoint)
            wait_for(lambda it=checkpoint: load.has_seen(step_of(it)))
    for checkpoint in saved[1:]:
        found = printed("recommend", "--from", checkpoint, "--data", "q.csv", *flags)
        load.check(step_of(checkpoint), [float(row[-1]) for row in found])
    assert server.metrics()[CHANGES] >= 2
    os.remove("train.csv")
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: server.metrics()[FAILURES])
    write("train.csv", ["item,brand", "only,b1"])
    wait_for(lambda: server.infer({"user": ["u1"], "history": [""]})[1]["item"].size == 1)
    server.stop()


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0x40
    path.write_bytes(data)


def test_a_damaged_or_pruned_checkpoint_leaves_the_last_good_version(start):
    saved, columns = trained()
    for it in saved[:-4]:
        commit(it)
    server = Served(start)
    before = server.infer(columns)

    def stays(harm):
        n_failures = server.metrics()[FAILURES]
        harm()
        wait_for(lambda: server.metrics()[FAILURES] > n_failures)
        version, outputs = server.infer(columns)
        assert (version, outputs["prediction"].tolist()) == (before[0], [*before[1]["prediction"]])

    def commit_damaged(checkpoint, name):
        shutil.copytree(checkpoint, copy := pathlib.Path("copies", checkpoint.name))
        flip_a_byte(copy / name)
        commit(copy)

    stays(lambda: commit_damaged(saved[-4], "rows-0"))  # of changes
    stays(lambda: commit(saved[-3]))  # which builds on that
    stays(lambda: commit_damaged(saved[-2], "manifest"))
    stays(lambda: commit_damaged(saved[-1], "rows-0"))  # a full one
    again = Served(start)
    assert again.version() == before[0]
    assert "is damaged" in again.stop()
    stays(lambda: os.rename("run/checkpoints", "gone"))
    shutil.copy(saved[-1] / "rows-0", pathlib.Path("gone", saved[-1].name))
    os.rename("gone", "run/checkpoints")
    wait_for(lambda: server.version() == step_of(saved[-1]))
    assert server.predict(columns) == pytest.approx(scores_of("probe.csv", "all")[:, 0], 1e-8)
    before = server.infer(columns)
    stays(lambda: [it.rename(it.name) for it in checkpoints()[:-5:-1]])
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: server.version() == step_of(saved[-5]))
    assert f"staying at version {step_of(saved[-5])}: " in server.stop()


def test_a_run_that_is_replaced_by_another_kind_of_model(start):
    train("--data", write("a.csv", ["label,item", "1,item1", "0,item2"]), "--model", "lr")
    server = Served(start)
    with Load(server.address, columns_of(clicks("new.csv", 20, 2))) as load:
        train("--data", clicks("b.csv", 300), "--label", "clicked", "--epochs", 1)
        wait_for(lambda: load.has_seen(last := step_of(checkpoints()[-1])) and last)
    load.check(step_of(checkpoints()[-1]), scores_of("new.csv"))
    assert "lacks the input" in server.refusal(*request_of({"item": ["item1"]}))
    server.stop()


def test_a_link_may_go_back_and_a_copied_in_run_may_be_shorter(start):
    saved, columns = trained()
    os.symlink("all", "now")
    server = Served(start, "now")
    for target in (saved[-3], pathlib.Path("all")):  # the first is of changes
        os.symlink(target, "next")
        os.rename("next", "now")
        wait_for(lambda it=target: server.version() == step_of((checkpoints(it) or [it])[-1]))
        assert server.predict(columns) == pytest.approx(scores_of("probe.csv", "now")[:, 0], 1e-8)
    train("--data", "probe.csv", "--epochs", 1, "--batch-size", 400, out="other")
    (shorter,) = checkpoints("other")
    os.utime(shorter / "manifest", (0, 0))
    shutil.copytree(shorter, saved[0].with_name(shorter.name))  # as rsync -a --delete does
    for it in saved:
        shutil.rmtree(it)
    wait_for(lambda: server.version() == step_of(shorter))
    server.stop()


def test_a_lost_server_gives_503_until_it_is_back(start, serve):
    train("--data", clicks("train.csv", 300), "--label", "clicked", "--epochs", 1)
    holder = serve()
    server = Served(start, "run", "--servers", holder.endpoint, "--timeout", 1)
    columns = columns_of("train.csv")
    before = server.predict(columns)
    holder.kill()
    server.refusal(*request_of(columns), 503)
    wait_for(lambda: server.ask("/v2/health/ready")[0] == 503)
    start([SERVER, "--listen", holder.endpoint])
    wait_for(lambda: server.ask("/v2/health/ready")[0] == 200)
    assert np.array_equal(Client(server.address).predict(columns), before)
    assert "requests fail until the model is loaded again" in server.stop()


def test_it_waits_for_a_runs_first_checkpoint(start):
    saved, _ = trained()
    process = start(command("serve", "--from", "run", "--wait", "--listen", "127.0.0.1:0"))
    assert "waiting for the first checkpoint" in process.stderr.readline()
    commit(saved[0])
    url = process.stdout.readline().removeprefix("listening on http://").strip()
    assert Client(url).get("/v2/models/run")["versions"] == [str(step_of(saved[0]))]


def test_a_logged_event_reaches_the_served_scores(start):
    pathlib.Path("in").mkdir()
    rows = ["label,item", *(f"{i % 2},i{i % 9}" for i in range(19))]
    pathlib.Path(write("part", [*rows, "1,i1"])).rename("in/1.csv")
    job = ["--follow", "--data", "in", "--batch-size", 20, "--sample-rows", 20, "--out", "run"]
    start(command("train", *job, "--model", "lr", "--checkpoint-every", "1s"))
    server, probe = Served(start, "run", "--wait"), {"item": ["new", "unknown"]}
    assert len(set(server.predict(probe))) == 1
    pathlib.Path(write("part", [*rows, "1,new"])).rename("in/2.csv")
    wait_for(lambda: server.version() == 2)
    new, unknown = server.predict(probe)
    assert new > unknown
    server.stop()
