"""--sequence, and din."""

import numpy as np
import pytest
from events import HISTORY, SMALL, histories, scores_of
from harness import command, refusal, run, train, write


def test_din_is_the_default_and_learns_from_the_history():
    data = ["--data", histories("train.csv", 6000), "--eval", histories("test.csv", 1000, 1)]
    done = train(*data, *HISTORY)
    assert "model: din" in done["log"]
    assert done["eval"]["auc"] > 0.95
    assert train(*data, "--ignore", "history", "--epochs", 1, *SMALL)["eval"]["auc"] < 0.6


def test_a_sequence_keeps_its_last_ids_in_order():
    train("--data", histories("train.csv", 300), *HISTORY, *SMALL, "--max-length", 3, "--epochs", 1)
    lists = ["i1|i9|i4|i7", "i9|i4|i7", "[i3, i9, i4, i7]", "i1|i9|i4", "i7|i4|i9", "i4"]
    rows = write("new.csv", ["history,price,item", *(f'"{it}",1,i4' for it in lists)])
    scores = scores_of(rows)[:, 0]
    assert scores[0] == scores[1] == scores[2] != scores[3]
    run(command("encode", "--from", "run", "--data", rows, "--to", "in.npz"))
    with np.load("in.npz") as found:
        keys = found["keys"]
    assert keys[1, :3].tolist() == keys[4, 2::-1].tolist()
    assert keys[1, 1] == keys[5, 0] == keys[5, 2]  # i4, in either column


@pytest.mark.parametrize("flags", [["--sequence", "history"], ["--list", "history", *HISTORY[2:]]])
def test_din_needs_a_sequence_and_its_candidate(flags):
    message = refusal("train", "--data", histories("train.csv", 99), "--model", "din", *flags)
    assert "--sequence history --share item+history" in message
