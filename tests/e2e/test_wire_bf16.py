"""--wire bf16: what is rounded, what is not, and that the bits still follow from the job alone."""

import struct

import numpy as np
import pytest
from harness import command, digest, refusal, run, summary, train
from wire_client import WireClient

pytestmark = pytest.mark.threaded


def nearest_bf16(values):
    """By arithmetic, where the product shifts bits: bf16 has eight significant ones."""
    fractions, exponents = np.frexp(values.astype(np.float64))
    return np.ldexp(np.round(fractions * 256) / 256, exponents).astype(np.float32)


def halves(values):
    return (values.view(np.uint32) >> 16).astype("<u2").tobytes()


@pytest.mark.parametrize("width", [1, 17])
def test_a_server_rounds_what_it_sends_and_not_what_it_holds(serve, width):
    client = WireClient(serve("--threads", 3).endpoint, "config/paramux/key")
    client.open(1, width=width, optimizer="sgd", random_width=width, random_limit=1.0, seed=5)
    keys = list(range(200))
    before = np.array(client.pull(1, keys), np.float32)
    gradients = nearest_bf16(np.random.default_rng(1).normal(size=100 * width))
    push = {"op": "push", "table": 1, "rate": 1.0, "bf16": True}
    client.operate("step", push, keys[:100], halves(gradients), step=0, weight=1.0)
    expected = before - np.concatenate([gradients, np.zeros_like(gradients)])
    assert client.pull(1, keys) == expected.tolist()
    pulled = client.operate("request", {"op": "pull", "table": 1, "bf16": True}, keys)
    assert pulled == [halves(nearest_bf16(expected))]
    with pytest.raises(RuntimeError, match="only a pull or a push"):
        client.operate("request", {"op": "set", "table": 1, "bf16": True}, [1], b"00" * width)


def test_a_key_that_is_pushed_twice_as_distinct_leaves_one_row(serve):
    server = serve()
    client = WireClient(server.endpoint, "config/paramux/key")
    client.open(1, "items", width=2, optimizer="sgd")
    push = {"op": "push", "table": 1, "rate": 1.0, "distinct": True}
    client.operate("step", push, [7, 7], struct.pack("<4f", 1, 2, 3, 4), step=0, weight=1.0)
    assert client.pull(1, [7]) == [-4, -6]
    assert server.status()["tables"][0]["rows"] == 1


def test_the_model_is_as_good_and_the_same_on_any_servers(job, serve):
    job = [*job, "--epochs", 2, "--eval-split", 0.2]
    exact, rounded = train(*job), train(*job, "--wire", "bf16", "--threads", 1)
    assert "bf16 on the wire" in rounded["log"]
    assert exact["model_digest"] != rounded["model_digest"]
    assert rounded["eval"]["loss"] == pytest.approx(exact["eval"]["loss"], rel=0.005)
    servers = ",".join(serve("--threads", n).endpoint for n in (2, 3))
    assert digest(*job, "--wire", "bf16", "--servers", servers) == rounded["model_digest"]


def test_occurrences_are_not_rounded(tmp_path):
    """257 has nine significant bits, and as bf16 would reach the count of 258."""
    rows = [f"{i % 2},{'rare' if i < 257 else 'common'}" for i in range(515)]
    (tmp_path / "ids.csv").write_text("\n".join(["label,id", *rows, ""]))
    job = ["--data", tmp_path / "ids.csv", "--model", "lr", "--epochs", 1, "--batch-size", 515]
    done = run(command("train", *job, "--min-count", 258, "--wire", "bf16", "--out", "run"))
    assert ": 1 id rows" in done.stdout


def test_a_resume_inherits_it_and_refuses_another(job):
    job = ["train", *job, "--out", "run"]
    expected = digest(*job[1:-2], "--epochs", 2, "--wire", "bf16", out="whole")
    run(command(*job, "--epochs", 1, "--wire", "bf16"))
    assert "--wire" in refusal(*job, "--epochs", 2, "--wire", "f32", "--resume")
    run(command(*job, "--epochs", 2, "--resume"))
    assert summary()["model_digest"] == expected
