"""--metrics of train and of the server, against what the same processes say in other ways."""

import os
import pathlib
import re
import signal
import socket
import time
import urllib.parse

import pytest
from harness import (
    ROOT,
    SERVER,
    WORKER,
    checkpoints,
    command,
    digest,
    last_words,
    loops,
    ranks,
    refusal,
    run,
    summary,
    wait_for,
    write,
)
from streams import SMALL, events, follow, move_in, text
from web import Metrics, check_with_promtool, fetch, metrics_url, scrape

ANY_PORT = ["--metrics", "127.0.0.1:0"]
ENDLESS = ["--epochs", 100000, "--eval-split", 0.2, "--dim", 4, "--hidden", 8, "--out", "run"]


def scrape_once_there_is(key: str | tuple[str, ...], url: str) -> Metrics:
    return wait_for(lambda: key in (found := scrape(url)) and found)


def assert_documented(found: Metrics) -> None:
    page = (ROOT / "docs/monitoring.md").read_text()
    names = {key if isinstance(key, str) else key[0] for key in found}
    assert names <= set(re.findall(r"`(\w+)`", page))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_scrape_of_train_is_one_line_of_its_metrics_file(start, job, workers):
    began = time.time()
    words = [*job, *ENDLESS, "--checkpoint-every", 50, *ANY_PORT]
    process = start(command("train", *words, workers=workers))
    url = metrics_url(process)
    found = scrape_once_there_is("paramux_train_checkpoint_step", url)
    steps = found["paramux_train_steps_total"]
    (loop,) = (it for it in loops() if it["steps"] == steps)
    assert found["paramux_train_preparing"] == 0
    assert found["paramux_train_rows_total"] == loop["rows_trained"]
    assert found["paramux_train_seconds_total"] == pytest.approx(loop["train_seconds"], abs=1e-6)
    assert found["paramux_train_rows_per_second"] == pytest.approx(loop["rows_per_second"], abs=1)
    for name in ("epoch", "loss", "table_rows"):
        assert found[f"paramux_train_{name}"] == pytest.approx(loop[name], rel=1e-8)
    scores = [it["eval"] for it in loops() if it["steps"] <= steps and "eval" in it][-1]
    scores["scored_rows"] = scores.pop("rows")
    assert {key: value for key, value in found.items() if isinstance(key, tuple)} == pytest.approx(
        {(f"paramux_model_{name}", "eval"): value for name, value in scores.items()}, rel=1e-8
    )
    assert found["paramux_train_planned_steps"] == 100000 * loops()[0]["steps"]
    assert steps - 50 < found["paramux_train_checkpoint_step"] <= steps
    assert began < found["paramux_train_checkpoint_timestamp_seconds"] < time.time()
    assert_documented(found)
    check_with_promtool(url)


def test_several_labels_have_their_own_samples(start):
    rows = [f"{i % 2},{i % 7}.5,u{i % 14}" for i in range(600)]
    data = write("two.csv", ["clicked,spent,user", *rows])
    words = ["--data", data, "--labels", "clicked,spent", "--epochs", 100000, "--eval-split", 0.2]
    url = metrics_url(start(command("train", *words, "--out", "run", *ANY_PORT)))
    found = scrape_once_there_is(("paramux_model_loss", "eval"), url)
    (loop,) = (it for it in loops() if it["steps"] == found["paramux_train_steps_total"])
    labels = loop["eval"]["labels"]
    assert found["paramux_model_auc", "eval", "clicked"] == pytest.approx(labels["clicked"]["auc"])
    assert found["paramux_model_rmse", "eval", "spent"] == pytest.approx(labels["spent"]["rmse"])
    assert ("paramux_model_auc", "eval", "spent") not in found
    check_with_promtool(url)


def test_a_stream_shows_its_progressive_metrics_while_it_waits(start):
    os.mkdir("in")
    url = metrics_url(start(follow(*SMALL, "--loop-steps", 10, "--skip-bad-rows", 1, *ANY_PORT)))
    rows = events(640)
    move_in("a", text([*rows[:500], "1,u1,i1,cheap", *rows[500:]]))
    found = wait_for(lambda: (it := scrape(url)).get("paramux_train_steps_total") == 20 and it)
    scores = loops()[-1]["progressive"]
    for name in ("loss", "auc", "calibration"):
        assert found[f"paramux_model_{name}", "progressive"] == pytest.approx(scores[name], 1e-8)
    assert found["paramux_train_rows_total"] == loops()[-1]["rows_trained"]
    assert found["paramux_train_skipped_rows_total"] == 1
    move_in("0", text(rows))
    wait_for(lambda: scrape(url)["paramux_train_late_files_total"] == 1)
    assert not {"paramux_train_epoch", "paramux_train_planned_steps"} & set(found)
    assert_documented(found)
    check_with_promtool(url)


def test_metrics_change_no_bit_and_are_no_part_of_the_job(start, sparse_job):
    expected = digest(*sparse_job, out="plain")
    token = write("token", ["sesame"])
    process = start(command("train", *sparse_job, "--out", "run", *ANY_PORT, "--token-file", token))
    url = metrics_url(process)
    assert fetch(url)[0].status == 401
    # A client that stalls in the middle of its request holds nothing up.
    with socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(url).port)) as stalled:
        stalled.sendall(b"GET /metrics HTTP/1.1\r\n")
        scrape(url, headers={"Authorization": "Bearer sesame"})
        wait_for(pathlib.Path("run/summary.json").exists)
    last_words(process, 0)
    assert summary()["model_digest"] == expected
    assert not re.search("(?m)^(metrics|token)", pathlib.Path("run/job.yaml").read_text())


def test_a_resumed_job_counts_on_and_knows_the_age_of_its_checkpoint(start, job):
    first = start(command("train", *job, *ENDLESS))
    wait_for(loops)
    first.send_signal(signal.SIGTERM)
    last_words(first, 75)
    saved = checkpoints()[-1]
    os.utime(saved, (1e9, 1e9))
    url = metrics_url(start(command("train", *job, *ENDLESS, "--resume", *ANY_PORT)))
    found = scrape_once_there_is("paramux_train_steps_total", url)
    assert found["paramux_train_checkpoint_step"] == int(saved.name.removeprefix("step-"))
    assert found["paramux_train_checkpoint_timestamp_seconds"] == 1e9
    assert found["paramux_train_steps_total"] >= found["paramux_train_checkpoint_step"]


def test_a_search_shows_as_preparing(start, job):
    url = metrics_url(start(command("tune", *job, "--trials", 1000, "--out", "run", *ANY_PORT)))
    found = scrape(url)
    assert found["paramux_train_preparing"] == 1
    assert "paramux_train_steps_total" not in found


@pytest.mark.optimised_only
def test_a_scrape_of_the_server_is_its_status(serve, px):
    began = time.time()
    server = serve(*ANY_PORT, "--max-memory", "2G")
    url = metrics_url(server.process)
    name = 'say "a\\b"'
    with px.Client(server.endpoint) as client:
        table = client.table(2, name=name, max_rows=2048)
        table.push(list(range(10000)), [[1.0, 2.0]] * 10000, lr=0.1)
        status = server.status()
        found = scrape(url)
        (job,), (held,) = status["jobs"], status["tables"]
        assert 0 < held["rows"] <= 2048
        assert held["evicted"] == job["evicted"] == 10000 - held["rows"]
        for kind, label, shown in ("job", job["job"], job), ("table", name, held):
            prefix = f"paramux_server_{kind}"
            assert found[f"{prefix}_rows", label] == shown["rows"]
            assert found[f"{prefix}_bytes", label] == shown["bytes"]
            assert found[f"{prefix}_steps_total", label] == shown["steps"] == 1
            assert found[f"{prefix}_evicted_rows_total", label] == shown["evicted"]
        assert found["paramux_server_job_connected_workers", job["job"]] == 1
        assert found["paramux_server_jobs"] == found["paramux_server_sessions"] == 1
        assert found["paramux_server_requests_total"] == status["requests"] + 1  # its goodbye
        assert found["paramux_server_memory_limit_bytes"] == 2e9
        assert held["bytes"] < found["paramux_server_memory_bytes"] < 2e9

        stat = pathlib.Path(f"/proc/{server.process.pid}/stat").read_text().split()
        cpu_seconds = (int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK")
        resident = int(stat[23]) * os.sysconf("SC_PAGESIZE")
        assert found["process_cpu_seconds_total"] == pytest.approx(cpu_seconds, abs=0.1)
        assert found["process_resident_memory_bytes"] == pytest.approx(resident, rel=0.25)
        assert began - 2 < found["process_start_time_seconds"] < time.time()
        assert fetch(url.removesuffix("metrics"))[0].status == 404
        assert fetch(url, "POST")[0].status == 405
        assert_documented(found)
        check_with_promtool(url)


def test_a_bad_address_stops_the_job_before_it_writes_anything(job):
    words = ["train", *job, "--out", "run"]
    assert "needs a bearer token" in refusal(*words, "--metrics", "0.0.0.0:0")
    assert "Write HOST:PORT" in refusal(*words, "--metrics", "9100")
    assert "--token-file needs --metrics" in refusal(*words, "--token-file", "token")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        message = f"--metrics: cannot listen on {address}: Address already in use"
        assert message in refusal(*words, "--metrics", address, status=1, workers=2)
        server = [SERVER, "--listen", "tcp://127.0.0.1:0", "--metrics", address]
        assert message in run(server, status=1).stderr
    in_job = ranks([SERVER, *ANY_PORT], [WORKER, *words])
    assert "are for a stand-alone server" in run(in_job, status=2).stderr
    assert not pathlib.Path("run").exists()
