"""Scoring pulls the dense weights once for each version, as a stand-alone server counts it."""

from harness import command, run, summary, train, write

BATCH = 1024  # rows that are scored at a time


def numbers(name, batches):
    rows = (f"{i % 2},{i % 7 + 0.5},{i % 2 + i % 3 + 0.25}" for i in range(batches * BATCH))
    return write(name, ["label,a,b", *rows])


MODEL = ["--model", "mlp", "--buckets", 0, "--epochs", 2]  # it has no ids


def requests(server, *args):
    """A model without ids has nothing else to pull, so more batches must not mean more requests."""
    before = server.status()["requests"]
    run(command(*args, "--servers", server.endpoint))
    return server.status()["requests"] - before


def test_predict_keeps_them_from_batch_to_batch(serve):
    train(*MODEL, "--data", numbers("train.csv", 1))
    server = serve()
    few, many = (
        requests(server, "predict", "--from", "run", "--data", numbers("new.csv", batches))
        for batches in (1, 70)
    )
    assert few == many > 0


def test_evaluation_keeps_them_for_a_pass_and_no_longer(serve):
    server = serve()
    job = ["train", *MODEL, "--data", numbers("train.csv", 1), "--out", "run", "--overwrite"]
    few, many = (requests(server, *job, "--eval", numbers("held.csv", n)) for n in (1, 70))
    assert few == many > 0
    scored = run(command("predict", "--from", "run", "--data", "held.csv")).stderr
    assert f"loss {summary()['eval']['loss']:.6g}" in scored
