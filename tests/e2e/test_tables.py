"""Admission, eviction, half-width rows, and a server's memory cap."""

import collections
import pathlib
import random
import re
import shutil

import pytest
from harness import (
    SERVER,
    checkpoints,
    clicks,
    command,
    digest,
    long_tail,
    loops,
    predict,
    refusal,
    run,
    train,
    write,
)

RULES = {
    "min-count": ["--min-count", 2],
    "max-rows": ["--max-rows", 3000],
    "ttl": ["--ttl", 40],
    "f16": ["--row-type", "f16"],
    "all": [
        "--min-count",
        2,
        "--max-rows",
        2000,
        "--ttl",
        99,
        "--row-type",
        "bf16",
        "--staleness",
        1,
    ],
}


@pytest.fixture
def zipf():
    """Ids that come back at all distances."""
    dice = random.Random(1)
    keys = [[int(10 ** dice.uniform(0, 5.5)) for _ in range(6)] for _ in range(8000)]
    write("a.svm", [f"{i % 2} " + " ".join(f"{k}:1" for k in row) for i, row in enumerate(keys)])
    job = ["--data", "a.svm", "--model", "fm", "--dim", 3, "--batch-size", 40, "--loop-steps", 5]
    return job, collections.Counter(key for row in keys for key in row)


@pytest.mark.parametrize(
    "rule", [*(pytest.param(r, marks=pytest.mark.optimised_only) for r in list(RULES)[:-1]), "all"]
)
def test_each_rule_gives_the_same_bits_on_any_servers_and_after_a_resume(zipf, serve, rule):
    job = [*zipf[0], *RULES[rule]]
    expected = train(*job, "--threads", 1, out="plain")
    assert expected["model_digest"] != digest(*zipf[0])
    servers = ",".join(serve("--threads", threads).endpoint for threads in (3, 1, 2))
    saving = ["--checkpoint-every", 5, "--keep", 999]
    assert digest(*job, *saving, "--servers", servers, "--replicas", 2) == expected["model_digest"]
    kinds = [line.split()[1] for line in run(command("inspect", "run")).stdout.splitlines()[1:]]
    last = max(i for i in range(60) if kinds[i - 1 : i + 1] == ["changes"] * 2)
    for folder in checkpoints()[last + 1 :]:
        shutil.rmtree(folder)
    resumed = train(*job, "--resume")
    assert (resumed["model_digest"], resumed["table_rows"]) == (
        expected["model_digest"],
        expected["table_rows"],
    )


@pytest.mark.threaded
def test_shards_admit_and_evict_side_by_side(zipf):
    job = [
        *zipf[0],
        *RULES["all"],
        "--batch-size",
        800,
        "--epochs",
        1,
        "--ttl",
        8,
        "--checkpoint-every",
        5,
    ]
    assert digest(*job, "--threads", 3) == digest(*job, "--threads", 1)


def test_when_removals_were_forgotten_the_checkpoint_is_full(zipf):
    job = [*zipf[0], "--ttl", 60, "--threads", 1, "--epochs", 2]
    expected = digest(*job, "--checkpoint-every", 100, "--keep", 99)
    assert "changes" not in run(command("inspect", "run")).stdout.split("\n", 2)[2]
    shutil.rmtree(checkpoints()[-1])
    assert digest(*job, "--resume") == expected


@pytest.mark.parametrize("workers", [0, 3])
def test_an_id_is_admitted_at_its_nth_sighting(zipf, workers):
    job, counts = zipf
    result = train(*job, "--epochs", 1, "--min-count", 4, workers=workers)
    assert result["table_rows"] == sum(count >= 4 for count in counts.values())
    rare, common = (next(k for k, count in counts.items() if count == n) for n in (3, 4))
    unknown, *others = predict(write("b.svm", ["0 0:1", f"0 {rare}:1", f"0 {common}:1"]))
    assert [found == unknown for found in others] == [True, False]


def test_a_stream_of_new_ids_stays_under_the_cap_and_keeps_the_warm_ones():
    job = [
        "--data",
        long_tail("a.csv", 60000),
        "--model",
        "lr",
        "--ignore",
        "amount",
        "--epochs",
        1,
    ]
    result = train(*job, "--max-rows", 10000, "--loop-steps", 1)
    assert max(loop["table_rows"] for loop in loops()) <= 10000
    assert result["table_rows"] > 9000
    write("b.csv", ["common,rare", *(f"a{i},x" for i in range(51))])
    *warm, unknown = predict("b.csv")
    assert unknown not in warm
    assert 20 * 256 < train(*job, "--ttl", 20, "--batch-size", 256)["table_rows"] <= 25 * 256 + 50


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_half_rows_are_half_as_large_and_learn_as_well(kind):
    job = ["--data", clicks("a.csv", 60000), "--eval", clicks("b.csv", 5000, seed=2), "--label", 1]
    full, half = train(*job, out="full"), train(*job, "--row-type", kind)
    assert half["eval"]["auc"] > full["eval"]["auc"] - 0.001
    sizes = [(checkpoints(out)[0] / "rows-0").stat().st_size for out in ("full", "run")]
    assert sizes[0] - sizes[1] == full["table_rows"] * (17 * 4 - 18 * 2)
    frozen = [
        "--data",
        "b.csv",
        "--optimizer",
        "sgd",
        "--lr",
        0,
        "--row-type",
        "f32",
        "--ttl",
        9999,
    ]
    train(*frozen, "--init-from", "run", out="wide")
    assert predict("b.csv", "wide") == predict("b.csv")


@pytest.mark.parametrize("steps", [1, 5])
def test_a_weight_that_outgrows_f16_stops_the_job(job, steps):
    job += ["--model", "lr", "--lr", 1e5, "--row-type", "f16", "--loop-steps", steps]
    assert "a step overflowed" in refusal("train", *job, "--out", "run")
    assert not checkpoints()


@pytest.mark.optimised_only
def test_past_its_memory_cap_a_server_fails_the_job_and_lives(job, serve):
    server = serve("--max-memory", "150M")
    big = ["--data", long_tail("big.csv", 40000), "--model", "fm", "--dim", 500]
    log = refusal("train", *big, "--servers", server.endpoint, status=1)
    assert f"server {server.endpoint}: the server has reached its --max-memory of 150 MB" in log
    status = pathlib.Path(f"/proc/{server.process.pid}/status").read_text()
    assert 110e6 < int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 < 150e6
    assert digest(*job, "--servers", server.endpoint) == digest(*job)
    assert (
        train(*big, "--max-rows", 9000, "--epochs", 1, "--servers", server.endpoint)["table_rows"]
        <= 9000
    )
    assert server.status()["max_bytes"] == 150e6
    assert "itself needs" in run([SERVER, "--max-memory", "1M"], status=2).stderr
    assert "is not a size" in run([SERVER, "--max-memory", "9"], status=2).stderr
